package main

// What depends on the whole process, such as its peak RSS, is measured in a child that runs this program again. That needs Linux.

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// inChild runs this program with job in the environment variable of that name, and decodes what it prints.
func inChild[Result any](variable string, job any, environment ...string) (result Result, err error) {
	child := exec.Command(must(os.Executable()))
	child.Env = append(append(os.Environ(), environment...), variable+"="+string(must(json.Marshal(job))))
	child.Stderr = os.Stderr
	printed, err := child.Output()
	if err != nil {
		return result, fmt.Errorf("%+v: %w", job, err)
	}
	return result, json.Unmarshal(printed, &result)
}

// asChild does the job in that variable, if this process is such a child, and then ends the process.
func asChild[Job, Result any](variable string, do func(Job) Result) {
	if text := os.Getenv(variable); text != "" {
		var job Job
		check(json.Unmarshal([]byte(text), &job))
		check(json.NewEncoder(os.Stdout).Encode(do(job)))
		os.Exit(0)
	}
}

// peakRSS returns the most memory that this process has had, in bytes.
func peakRSS() (bytes int64) {
	_, peak, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmHWM:")
	must(fmt.Sscan(peak, &bytes))
	return bytes << 10
}
