package ember_test

import (
	"bytes"
	"fmt"
	"unique"

	"github.com/ember/ember"
)

// A handle means nothing to another process, so handleCodec saves its string.
type handleCodec struct{}

func (handleCodec) Append(dst []byte, key unique.Handle[string]) ([]byte, error) {
	return append(dst, key.Value()...), nil
}

func (handleCodec) Decode(data []byte) (unique.Handle[string], error) {
	return unique.Make(string(data)), nil
}

func ExampleWithKeyCodec() {
	c, _ := ember.New[unique.Handle[string], int](ember.WithKeyCodec(handleCodec{}))
	defer c.Close()
	_ = c.Set(unique.Make("home"), 7)
	var snapshot bytes.Buffer
	_ = c.Save(&snapshot)
	c.Clear()

	_ = c.Restore(&snapshot)
	fmt.Println(c.Get(unique.Make("home")))
	// Output: 7 true
}
