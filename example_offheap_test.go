package ember_test

import (
	"fmt"
	"log"

	"github.com/ember/ember"
)

func ExampleWithOffHeap() {
	pages, err := ember.New[string, []byte](ember.WithOffHeap(), ember.WithMaxMemory(1<<30))
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	page := []byte("<h1>Home</h1>")
	if err := pages.Set("/", page); err != nil {
		log.Fatal(err)
	}
	clear(page) // the cache has a copy of its own

	buffer := make([]byte, 0, 4096)
	if body, ok := ember.Append(pages, buffer, "/"); ok { // this allocates nothing
		fmt.Printf("%s\n", body)
	}
	// Output: <h1>Home</h1>
}
