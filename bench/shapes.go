package main

// A shape is a kind of value that people cache. Each value is built anew, shares nothing with
// the others but literals, and varies in size with its number.

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ember/ember"
)

type shape struct {
	name string

	open func(options ...ember.Option) shapeCache
}

func (s shape) String() string { return s.name }

// A shapeCache hides the key and value types of a cache.
type shapeCache struct {
	get     func(i int)
	set     func(i int)
	rewrite func(i int) func() // builds entry i, and returns a function that sets it
	stats   func() ember.Stats
	close   func() error
}

func newShape[K comparable, V any](name string, key func(int) K, value func(int) V) shape {
	return shape{name, func(options ...ember.Option) shapeCache {
		c := must(ember.New[K, V](options...))
		return shapeCache{
			get: func(i int) { c.Get(key(i)) },
			set: func(i int) { check(c.Set(key(i), value(i))) },
			rewrite: func(i int) func() {
				k, v := key(i), value(i)
				return func() { check(c.Set(k, v)) }
			},
			stats: c.Stats,
			close: c.Close,
		}
	}}
}

var allShapes = []shape{
	newShape("bytes", textKey, func(i int) []byte { return make([]byte, vary(i, 16, 2000)) }),
	newShape("large-bytes", textKey, func(i int) []byte { return make([]byte, vary(i, 4000, 40000)) }),
	newShape("string", textKey, func(i int) string { return text(i, 16, 500) }),
	newShape("tiny-string", strconv.Itoa, func(i int) string { return text(i, 2, 15) }),
	newShape("time", func(i int) int { return i }, func(int) time.Time { return time.Now() }),
	newShape("nested", textKey, newSession),
	newShape("json", textKey, decodedOrder),
	newShape("proto-built", textKey, newAPI),
	newShape("proto-decoded", textKey, func(i int) *apipb.Api { return reencoded(newAPI(i)) }),
	newShape("proto2-decoded", textKey, func(i int) *descriptorpb.DescriptorProto { return reencoded(newDescriptor(i)) }),
	newShape("proto-struct", textKey, func(i int) *structpb.Value { return must(structpb.NewValue(decodedOrder(i))) }),
}

// vary returns a number from least to most that depends on i.
func vary(i, least, most int) int { return least + int(scatter(uint32(i))%uint32(most-least+1)) }

func text(i, least, most int) string { return strings.Repeat("x", vary(i, least, most)) }

func textKey(i int) string { return fmt.Sprintf("session:%016x", i) }

type session struct {
	User    user
	Started time.Time
	Roles   []string
	Values  map[string]string
	Cart    map[int64]*cartLine
}

type user struct {
	ID          int64
	Name, Email string
}

type cartLine struct {
	Product  string
	Quantity int
	Added    time.Time
}

func newSession(i int) *session {
	s := &session{
		User:    user{int64(i), text(i, 4, 20), text(i+1, 12, 40)},
		Started: time.Now(),
		Roles:   []string{"reader", text(i+2, 4, 12)},
		Values:  map[string]string{"locale": "en-GB", "csrf": text(i, 32, 32)},
		Cart:    map[int64]*cartLine{},
	}
	for j := range vary(i, 0, 12) {
		s.Values["flag-"+strconv.Itoa(j)] = text(i+j, 2, 60)
		s.Cart[int64(j)] = &cartLine{text(i+j, 8, 30), j, time.Now()}
	}
	return s
}

func decodedOrder(i int) (order any) {
	document := fmt.Appendf(nil, `{"id":%d,"paid":true,"note":%q,"customer":{"name":%q,"tags":["new","eu"],"phone":null},"lines":[`,
		i, text(i, 0, 100), text(i+1, 4, 20))
	for j := range vary(i, 0, 6) {
		document = fmt.Appendf(document, `{"sku":"A-%d","price":%d.99,"quantity":%d},`, i+j, j, j+1)
	}
	check(json.Unmarshal(append(document, "{}]}"...), &order))
	return order
}

func newAPI(i int) *apipb.Api {
	api := &apipb.Api{Name: text(i, 8, 40), Version: "v1", SourceContext: &sourcecontextpb.SourceContext{FileName: text(i+1, 10, 60)}}
	for j := range vary(i, 1, 8) {
		api.Methods = append(api.Methods, &apipb.Method{Name: text(i+j, 3, 20), RequestTypeUrl: text(i+j, 30, 70), ResponseStreaming: true})
	}
	return api
}

// newDescriptor returns a proto2 message, in which each number is behind a pointer.
func newDescriptor(i int) *descriptorpb.DescriptorProto {
	message := &descriptorpb.DescriptorProto{Name: proto.String(text(i, 4, 30))}
	for j := range vary(i, 1, 8) {
		message.Field = append(message.Field, &descriptorpb.FieldDescriptorProto{
			Name:    proto.String(text(i+j, 2, 20)),
			Number:  proto.Int32(int32(j)),
			Type:    descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum(),
			Options: &descriptorpb.FieldOptions{Deprecated: proto.Bool(true)},
		})
	}
	return message
}

// reencoded returns m as a receiver would have it.
func reencoded[M proto.Message](m M) M {
	decoded := m.ProtoReflect().New().Interface()
	check(proto.Unmarshal(must(proto.Marshal(m)), decoded))
	return decoded.(M)
}
