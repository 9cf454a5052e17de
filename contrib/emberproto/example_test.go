package emberproto_test

import (
	"bytes"
	"fmt"
	"log"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberproto"
)

func ExampleCodec() {
	names, err := ember.New[int, *wrapperspb.StringValue](
		ember.WithMaxMemory(64<<20),
		ember.WithCodec(emberproto.Codec[*wrapperspb.StringValue]()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()
	_ = names.Set(1, wrapperspb.String("ada"))

	var snapshot bytes.Buffer
	_ = names.Save(&snapshot)
	names.Clear()
	_ = names.Restore(&snapshot)

	name, _ := names.Get(1)
	fmt.Println(name.GetValue())
	// Output: ada
}
