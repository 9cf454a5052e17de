// Package cgroup reads the memory limit of a Linux container, under version 1 or 2 of control groups.
package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// noLimit is where version 1's "unlimited" begins: it writes the largest int64, rounded down to a page.
const noLimit = 1 << 62

// MemoryLimit returns the lowest limit on this process's group and the groups above it, or 0 if there is none.
// root is the root of the file system.
func MemoryLimit(root fs.FS) (limit int64) {
	for group := range strings.Lines(read(root, "/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSuffix(group, "\n"), ":", 3) // number, controllers, path
		if len(fields) < 3 {
			continue
		}
		fileSystem, file := "cgroup2", "memory.max"
		if hasMemory(fields[1]) {
			fileSystem, file = "cgroup", "memory.limit_in_bytes"
		} else if fields[1] != "" {
			continue
		}
		for _, dir := range directories(root, fileSystem, fields[2]) {
			n, err := strconv.ParseInt(strings.TrimSpace(read(root, path.Join(dir, file))), 10, 64)
			if err == nil && n > 0 && n < noLimit && (limit == 0 || n < limit) {
				limit = n
			}
		}
	}
	return limit
}

// directories returns where a group and its visible ancestors are mounted.
func directories(root fs.FS, fileSystem, group string) (dirs []string) {
	if slices.Contains(strings.Split(group, "/"), "..") {
		return nil // the group is outside this process's namespace
	}
	for mount := range strings.Lines(read(root, "/proc/self/mountinfo")) {
		before, after, _ := strings.Cut(mount, " - ")
		place, kind := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(kind) < 3 || kind[0] != fileSystem || fileSystem == "cgroup" && !hasMemory(kind[2]) {
			continue
		}
		top, mountPoint := unescape.Replace(place[3]), unescape.Replace(place[4])
		below, visible := strings.CutPrefix(group+"/", strings.TrimSuffix(top, "/")+"/")
		if !visible {
			continue
		}
		for dir := path.Clean("/" + below); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(mountPoint, dir))
		}
		dirs = append(dirs, mountPoint)
	}
	return dirs
}

// unescape undoes what the kernel does to paths in mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func hasMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// read returns nothing for a file that cannot be read, as on other systems and in groups without the controller.
func read(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, strings.TrimPrefix(name, "/"))
	return string(data)
}
