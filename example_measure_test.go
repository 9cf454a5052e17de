package ember_test

import (
	"fmt"

	"github.com/ember/ember"
)

func ExampleSizeOf() {
	size, err := ember.SizeOf([][]byte{make([]byte, 1<<20), make([]byte, 1<<20)})
	fmt.Println(size>>20, "MiB", err)
	// Output: 2 MiB <nil>
}

func ExampleWithShared() {
	type schema struct{ source []byte }
	type query struct {
		text   string
		schema *schema
	}
	queries, _ := ember.New[string, any](ember.WithMaxMemory(1<<20), ember.WithShared[schema]())
	defer queries.Close()

	large := &schema{source: make([]byte, 8<<20)}
	fmt.Println(queries.Set("me", &query{"{ me { name } }", large}))
	fmt.Println(queries.Stats().UsedBytes < 1000)
	// Output:
	// <nil>
	// true
}
