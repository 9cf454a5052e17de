package ember_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/ember/ember"
)

func ExampleJSONCodec() {
	type user struct {
		Name  string   `json:"name"`
		Roles []string `json:"roles"`
	}
	codec := ember.JSONCodec[user]() // pass it to ember.WithCodec

	data, _ := codec.Append(nil, user{"ada", []string{"admin"}})
	fmt.Println(string(data))
	fmt.Println(codec.Decode([]byte(`{"name": "bo", "removed": true}`)))
	// Output:
	// {"name":"ada","roles":["admin"]}
	// {bo []} <nil>
}

func ExampleInterfaceCodec() {
	type user struct{ Name string }
	type order struct{ Cents int }
	codec, err := ember.InterfaceCodec[any](user{}, []order{})
	if err != nil {
		log.Fatal(err)
	}
	c, _ := ember.New[string, any](ember.WithCodec(codec))
	defer c.Close()
	_ = c.Set("user", &user{"ada"})
	_ = c.Set("orders", []order{{250}, {99}})
	_ = c.Set("visits", 3)

	var snapshot bytes.Buffer
	_ = c.Save(&snapshot)
	c.Clear()
	_ = c.Restore(&snapshot)

	for _, key := range []string{"user", "orders", "visits"} {
		value, _ := c.Get(key)
		fmt.Printf("%T %v\n", value, value)
	}
	// Output:
	// *ember_test.user &{ada}
	// []ember_test.order [{250} {99}]
	// int 3
}
