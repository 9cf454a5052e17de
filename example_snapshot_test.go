package ember_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ember/ember"
)

func ExampleCache_SaveFile() {
	dir, err := os.MkdirTemp("", "ember")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "visits.snapshot")

	for range 2 { // two runs of a program
		c, _ := ember.New[string, int](ember.WithTTL(time.Hour))
		if err := c.RestoreFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Print("starting cold: ", err)
		}
		visits, _ := ember.Incr(c, "home", 1)
		fmt.Println(visits)
		if err := c.SaveFile(path); err != nil {
			log.Print(err)
		}
		c.Close()
	}
	// Output:
	// 1
	// 2
}

func ExampleCache_Restore() {
	old, _ := ember.New[string, string]()
	defer old.Close()
	_ = old.Set("a", "saved")
	_ = old.Set("b", "saved")
	var snapshot bytes.Buffer
	if err := old.Save(&snapshot); err != nil {
		log.Print(err)
	}

	c, _ := ember.New[string, string]()
	defer c.Close()
	_ = c.Set("b", "live")
	fmt.Println(c.Restore(&snapshot))
	fmt.Println(c.Get("a"))
	fmt.Println(c.Get("b"))
	// Output:
	// <nil>
	// saved true
	// live true
}

func ExampleWithSchemaVersion() {
	cents, _ := ember.New[string, int](ember.WithSchemaVersion(1))
	defer cents.Close()
	var snapshot bytes.Buffer
	_ = cents.Save(&snapshot)

	euros, _ := ember.New[string, int](ember.WithSchemaVersion(2))
	defer euros.Close()
	fmt.Println(euros.Restore(&snapshot))
	// Output: ember: the snapshot was saved by a different kind of cache: its schema version is 1 and the cache's is 2
}

type jsonCodec[T any] struct{}

func (jsonCodec[T]) Append(dst []byte, v T) ([]byte, error) {
	data, err := json.Marshal(v)
	return append(dst, data...), err
}

func (jsonCodec[T]) Decode(data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

func ExampleWithCodec() {
	type Job struct {
		Name string
		Done chan struct{} `json:"-"` // the default codec would refuse this
	}
	c, _ := ember.New[int, Job](ember.WithCodec(jsonCodec[Job]{}))
	defer c.Close()
	_ = c.Set(1, Job{Name: "report"})
	var snapshot bytes.Buffer
	_ = c.Save(&snapshot)
	c.Clear()

	_ = c.Restore(&snapshot)
	job, _ := c.Get(1)
	fmt.Println(job.Name)
	// Output: report
}

func ExampleDefaultCodec() {
	type session struct {
		user  string
		roles []string
	}
	codec, _ := ember.DefaultCodec[session]()
	data, _ := codec.Append(nil, session{"u1", []string{"admin"}})
	fmt.Println(codec.Decode(data))

	_, err := ember.DefaultCodec[struct{ OnLogout func() }]()
	fmt.Println(errors.Is(err, ember.ErrUnsupportedType))
	// Output:
	// {u1 [admin]} <nil>
	// true
}
