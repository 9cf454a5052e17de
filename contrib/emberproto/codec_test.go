package emberproto_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberproto"
)

// roundTrips also wipes the input, which shows up a message that refers to it.
func roundTrips[M proto.Message](t *testing.T, messages ...M) {
	t.Helper()
	codec := emberproto.Codec[M]()
	for _, want := range messages {
		data, err := codec.Append([]byte("kept"), want)
		require.NoError(t, err)
		require.Equal(t, "kept", string(data[:4]))
		got, err := codec.Decode(data[4:])
		require.NoError(t, err)
		clear(data)
		assert.IsType(t, want, got)
		assert.True(t, proto.Equal(want, got), "want %v, got %v", want, got) // Equal tells nil from empty
	}
}

func TestMessagesComeBack(t *testing.T) {
	oneof, err := structpb.NewValue(map[string]any{"list": []any{1, "two", nil}})
	require.NoError(t, err)
	lacksRequired := &descriptorpb.UninterpretedOption_NamePart{NamePart: proto.String("a")}

	roundTrips(t, nil, &structpb.Value{}, oneof)
	roundTrips(t, wrapperspb.Bytes([]byte("bytes")))
	roundTrips(t, lacksRequired)
	roundTrips[proto.Message](t, nil, (*structpb.Value)(nil), &structpb.Value{}, oneof, lacksRequired, &anypb.Any{TypeUrl: "x/y"})
}

func TestTheBytesAreProtobufs(t *testing.T) {
	data, err := emberproto.Codec[*wrapperspb.StringValue]().Append(nil, wrapperspb.String("ada"))
	require.NoError(t, err)
	assert.Equal(t, "\x0a\x03ada", string(data))

	older := emberproto.Codec[*emptypb.Empty]()
	unknown, err := older.Decode(data)
	require.NoError(t, err)
	again, err := older.Append(nil, unknown)
	require.NoError(t, err)
	assert.Equal(t, data, again, "a field that the schema lacks is kept")

	data, err = emberproto.Codec[proto.Message]().Append(nil, wrapperspb.String("ada"))
	require.NoError(t, err)
	var wrapper anypb.Any
	require.NoError(t, proto.Unmarshal(data, &wrapper))
	assert.True(t, wrapper.MessageIs(&wrapperspb.StringValue{}))
}

func TestTheNamesThatSnapshotsRecord(t *testing.T) {
	assert.Contains(t, fmt.Sprintf("%T", emberproto.Codec[*emptypb.Empty]()), "emberproto.messageCodec[")
	assert.Contains(t, fmt.Sprintf("%T", emberproto.Codec[proto.Message]()), "emberproto.anyCodec[")
}

func refused[M proto.Message](t *testing.T, m M) {
	t.Helper()
	data, err := emberproto.Codec[M]().Append([]byte("kept"), m)
	assert.ErrorIs(t, err, ember.ErrUnsupportedType)
	assert.Equal(t, "kept", string(data))
}

func TestWhatWouldNotComeBackIsRefused(t *testing.T) {
	type annotated struct {
		*wrapperspb.StringValue
		Note string
	}
	dynamic := dynamicpb.NewMessage((&emptypb.Empty{}).ProtoReflect().Descriptor())
	refused(t, dynamic)
	refused(t, annotated{})
	refused(t, &annotated{})
	refused[proto.Message](t, dynamic)
	refused[proto.Message](t, &annotated{wrapperspb.String("a"), "lost"})

	_, err := emberproto.Codec[*dynamicpb.Message]().Decode(nil)
	assert.ErrorIs(t, err, ember.ErrUnsupportedType)
	_, err = ember.DefaultCodec[[]*structpb.Value]()
	assert.ErrorContains(t, err, "emberproto")
}

func TestBadData(t *testing.T) {
	_, err := emberproto.Codec[*wrapperspb.StringValue]().Append(nil, wrapperspb.String("\xff"))
	assert.ErrorContains(t, err, "UTF-8")
	_, err = emberproto.Codec[*wrapperspb.StringValue]().Decode([]byte("\x0a\x09ada"))
	assert.Error(t, err)

	type text interface {
		proto.Message
		GetValue() string
	}
	for url, want := range map[string]string{"x/no.Such": "no.Such", "x/google.protobuf.Empty": "*emptypb.Empty is not a"} {
		data, err := proto.Marshal(&anypb.Any{TypeUrl: url})
		require.NoError(t, err)
		_, err = emberproto.Codec[text]().Decode(data)
		assert.ErrorContains(t, err, want)
	}
}
