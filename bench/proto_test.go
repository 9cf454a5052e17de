package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ember/ember"
)

func cachedSize(t *testing.T, m proto.Message) int64 {
	c, err := ember.New[int, proto.Message](ember.WithMaxMemory(1 << 20))
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Set(0, m))
	info, _ := c.Inspect(0)
	return info.Size
}

func TestProtobufDescriptorsAreNotCharged(t *testing.T) {
	api := newAPI(1)
	unused := cachedSize(t, api)
	must(proto.Marshal(api)) // points each message at its descriptor
	assert.Equal(t, unused, cachedSize(t, api))

	extended := &descriptorpb.FeatureSet{}
	proto.SetExtension(extended, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: proto.Bool(true)})
	for _, m := range []proto.Message{extended, reencoded(extended), dynamicpb.NewMessage(api.ProtoReflect().Descriptor())} {
		assert.Less(t, cachedSize(t, m), int64(1024), "%T", m)
	}
}

func TestProtobufUnknownFieldsAreCharged(t *testing.T) {
	stamp := timestamppb.Now()
	stamp.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, 5000)))
	assert.Greater(t, cachedSize(t, reencoded(stamp)), int64(5000))
}
