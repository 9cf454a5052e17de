// Package emberproto saves protobuf messages in ember's snapshots and in the near cache.
package emberproto

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ember/ember"
)

// nilMessage stands for a nil pointer, which protobuf would turn into an empty message.
// No message is encoded so, since field numbers start at 1.
var nilMessage = []byte{0}

// A cache takes a message that lacks a required field, so its snapshot must too.
var (
	marshal   = proto.MarshalOptions{AllowPartial: true}
	unmarshal = proto.UnmarshalOptions{AllowPartial: true}
)

// Codec returns a codec that writes messages in protobuf's wire format, so saved messages outlast
// the changes to a schema that protobuf allows. Unknown fields are kept, and nil comes back as nil.
//
// M is a pointer to a generated message, or an interface such as [proto.Message] for a cache of
// several kinds, which are each written as a google.protobuf.Any. Dynamic messages and structs
// that embed a message are refused with [ember.ErrUnsupportedType].
func Codec[M proto.Message]() ember.Codec[M] {
	t := reflect.TypeFor[M]()
	if t.Kind() == reflect.Interface {
		return anyCodec[M]{}
	}
	return messageCodec[M]{checkGenerated(t)}
}

// messageCodec encodes one type of message. Snapshots record its name, so that must not change.
type messageCodec[M proto.Message] struct{ refusal error }

// CheckType lets RestoreFile report a refused type before anything is saved.
func (c messageCodec[M]) CheckType() error { return c.refusal }

func (c messageCodec[M]) Append(dst []byte, m M) ([]byte, error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	return appendMessage(dst, m)
}

func (c messageCodec[M]) Decode(data []byte) (m M, err error) {
	if c.refusal != nil {
		return m, c.refusal
	}
	return decodeMessage[M](data, m)
}

// anyCodec encodes messages with the names of their types. Snapshots record its name, so that must not change.
type anyCodec[M proto.Message] struct{}

func (anyCodec[M]) Append(dst []byte, m M) ([]byte, error) {
	if proto.Message(m) == nil {
		return append(dst, nilMessage...), nil
	}
	name := proto.MessageName(m)
	registered, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if err != nil || reflect.TypeOf(registered.Zero().Interface()) != reflect.TypeOf(m) {
		return dst, fmt.Errorf("%w: %T is not the generated type that is registered for %s", ember.ErrUnsupportedType, m, name)
	}
	value, err := appendMessage(nil, m)
	if err != nil {
		return dst, err
	}
	return appendMessage(dst, &anypb.Any{TypeUrl: "type.googleapis.com/" + string(name), Value: value})
}

func (anyCodec[M]) Decode(data []byte) (none M, err error) {
	wrapper, err := decodeMessage[*anypb.Any](data, (*anypb.Any)(nil))
	if err != nil || wrapper == nil {
		return none, err
	}
	registered, err := protoregistry.GlobalTypes.FindMessageByURL(wrapper.GetTypeUrl())
	if err != nil {
		return none, fmt.Errorf("emberproto: looking up the message type %.200q: %w", wrapper.GetTypeUrl(), err)
	}
	return decodeMessage[M](wrapper.GetValue(), registered.Zero().Interface())
}

// checkGenerated returns an error unless a new value of t is a whole message that knows its schema.
func checkGenerated(t reflect.Type) error {
	if t.Kind() == reflect.Pointer && t != reflect.TypeFor[*dynamicpb.Message]() && !embedsMessage(t.Elem()) {
		return nil
	}
	return fmt.Errorf("%w: %v is not a pointer to a generated protobuf message", ember.ErrUnsupportedType, t)
}

// embedsMessage reports whether t got its methods from a field, which knows nothing of t's other fields.
func embedsMessage(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	message := reflect.TypeFor[proto.Message]()
	for i := range t.NumField() {
		if f := t.Field(i); f.Anonymous && (f.Type.Implements(message) || reflect.PointerTo(f.Type).Implements(message)) {
			return true
		}
	}
	return false
}

func appendMessage(dst []byte, m proto.Message) ([]byte, error) {
	if !m.ProtoReflect().IsValid() {
		return append(dst, nilMessage...), nil
	}
	data, err := marshal.MarshalAppend(dst, m)
	if err != nil {
		return dst, err
	}
	return data, nil
}

// decodeMessage decodes a message of the type of zero, which is a nil pointer.
func decodeMessage[M proto.Message](data []byte, zero proto.Message) (none M, err error) {
	decoded := zero
	if !bytes.Equal(data, nilMessage) {
		decoded = zero.ProtoReflect().New().Interface()
		if err := unmarshal.Unmarshal(data, decoded); err != nil {
			return none, err
		}
	}
	m, ok := decoded.(M)
	if !ok {
		return none, fmt.Errorf("emberproto: a %T is not a %v", decoded, reflect.TypeFor[M]())
	}
	return m, nil
}
