package codec

import (
	"bytes"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/quick"
	"time"
	_ "time/tzdata"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustFor[T any](t testing.TB) *Codec[T] {
	t.Helper()
	c, err := For[T]()
	require.NoError(t, err)
	return c
}

func encode[T any](t testing.TB, v T) []byte {
	t.Helper()
	data, err := mustFor[T](t).Append([]byte("kept"), v)
	require.NoError(t, err)
	require.Equal(t, "kept", string(data[:4]))
	return data[4:]
}

// through encodes and decodes v. It also checks that a shorter or longer input is refused, and
// wipes the input, which shows up a value that refers to it.
func through[T any](t *testing.T, v T) T {
	t.Helper()
	c, data := mustFor[T](t), encode(t, v)
	Prefetch(c.AppendReferences(nil, &v))
	for n := range min(len(data), 100) {
		_, err := c.Decode(data[:n])
		require.ErrorIs(t, err, ErrMalformed)
	}
	_, err := c.Decode(append(bytes.Clone(data), 0))
	require.ErrorIs(t, err, ErrMalformed)
	got, err := c.Decode(data)
	require.NoError(t, err)
	clear(data)
	return got
}

func exact[T any](t *testing.T, values ...T) {
	t.Helper()
	for _, v := range values {
		got := through(t, v)
		assert.True(t, reflect.DeepEqual(v, got), "want %#v\n got %#v", v, got)
	}
}

func pointerTo[T any](v T) *T { return &v }

type (
	level   uint8
	private struct {
		name  string
		level level
		when  time.Time
		inner *private
		extra any
		_     [0]func()
	}
	tree struct {
		Children []tree
		Named    map[string]*tree
	}
	list struct{ Next *list }
	nest []nest
	// ping and pong make the compiler finish pong while ping, which it contains, is incomplete.
	ping struct {
		Pongs []pong
		Pad   [100]float64
	}
	pong struct{ Ping ping }
)

func TestExactRoundTrips(t *testing.T) {
	exact(t, true, false)
	exact(t, math.MinInt, -1, 0, math.MaxInt)
	exact[int8](t, math.MinInt8, math.MaxInt8)
	exact[uint64](t, 0, math.MaxUint64)
	exact(t, "", "héllo", "\xff\x00")
	exact(t, nil, []byte{}, []byte{1, 2})
	exact(t, nil, []level{}, []level{200})
	exact(t, [3]byte{1, 2, 3})
	exact(t, nil, [][]int{nil, {}, {0}})
	exact(t, nil, map[string][]int{}, map[string][]int{"nil": nil, "empty": {}, "one": {1}})
	exact(t, map[[2]int]struct{}{{1, 2}: {}, {3, 4}: {}})
	exact(t, map[struct{}]struct{}{{}: {}})
	exact(t, map[any]int{nil: 1, "a": 2, 3: 3, int64(3): 4})
	exact(t, nil, pointerTo(0), pointerTo(7))
	exact(t, nil, pointerTo[*int](nil), pointerTo(pointerTo(0)))
	exact(t, struct{}{})
	exact(t, make([]struct{}, 1000))
	exact(t, private{name: "a", level: 3, when: time.Unix(5, 6).UTC(), inner: &private{name: "b"}, extra: []any{1}})
	exact(t, tree{Children: []tree{{}, {Named: map[string]*tree{"nil": nil, "zero": {}}}}})
	exact(t, ping{Pongs: []pong{{}, {ping{Pongs: []pong{}}}}})
	exact(t, sql.NullString{Valid: true}, sql.NullString{})
	exact(t, http.Header{"A": {"b"}})
	exact(t, json.RawMessage(`{}`))
	exact(t, net.IPv4(192, 0, 2, 1))
	exact(t, netip.Addr{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("2001:db8::1%eth0"))
	exact(t, netip.Prefix{}, netip.MustParsePrefix("192.0.2.1/24"))
	exact(t, map[netip.AddrPort]int{{}: 1, netip.MustParseAddrPort("192.0.2.1:80"): 2})
	exact(t, nil, big.NewInt(0), new(big.Int).Lsh(big.NewInt(-3), 200))
	exact(t, *big.NewRat(-2, 3))
	exact(t, big.NewFloat(1.5))
	exact(t, &url.URL{Scheme: "HTTP", Host: "not a host", User: url.UserPassword("u", "")})
}

func TestPrefetchReadsBothEnds(t *testing.T) {
	type inner struct{ S, Empty string }
	type outer struct {
		N      int
		Inner  inner
		B      []byte
		P, Nil *[3]byte
		None   []struct{}
	}
	v := outer{Inner: inner{S: "\x01\xff\x02"}, B: []byte{4, 255, 8, 255}[:3], P: &[3]byte{16, 255, 32}, None: make([]struct{}, 5)}
	assert.EqualValues(t, 63, Prefetch(mustFor[outer](t).AppendReferences(nil, &v)))
}

func TestRandomValues(t *testing.T) {
	type mixed struct {
		A int16
		B []*uint32
		C map[string][]float32
		D [2]struct {
			S string
			Z complex128
		}
		E **bool
	}
	random := rand.New(rand.NewSource(1))
	for range 50 {
		v, ok := quick.Value(reflect.TypeFor[mixed](), random)
		require.True(t, ok)
		exact(t, v.Interface().(mixed))
	}
}

func TestFloatsKeepEveryBit(t *testing.T) {
	for _, bits := range []uint32{0x7f800001, 0xffc00123, 0x80000000, 0x7f800000} {
		assert.Equal(t, bits, math.Float32bits(through(t, math.Float32frombits(bits))))
	}
	for _, bits := range []uint64{0x7ff0000000000001, 0xfff8000000000123, 1 << 63} {
		assert.Equal(t, bits, math.Float64bits(through(t, math.Float64frombits(bits))))
	}
	exact(t, complex64(1-2i))
	assert.Len(t, through(t, map[float64]int{math.NaN(): 1, math.NaN(): 2}), 2)
}

func TestInterfaces(t *testing.T) {
	var decoded any
	require.NoError(t, json.Unmarshal([]byte(`{"a":[1,2.5,"x",null,true,{},[]],"b":{"c":null}}`), &decoded))
	exact(t, decoded, nil, any(json.Number("1e400")), any([]any{int64(1), []byte("x"), time.Unix(1, 0).UTC(), time.Second}))
	exact(t, dynamicTypes[:]...)

	type row struct{ Cell any }
	dst, err := mustFor[[]row](t).Append([]byte("kept"), []row{{1}, {level(1)}})
	assert.ErrorIs(t, err, ErrUnsupported)
	assert.ErrorContains(t, err, "field codec.row.Cell: an interface holds a codec.level")
	assert.Equal(t, "kept", string(dst))
	exact(t, []row{{1}}) // the failure left nothing behind
}

func TestTimes(t *testing.T) {
	exact(t, time.Time{}, time.Unix(1e9, 999_999_999), time.Unix(-1e15, 1).UTC(), time.Unix(1e15, 0).UTC())
	type stamp time.Time
	exact(t, stamp(time.Unix(1, 2).UTC()))
	now := time.Now()
	assert.Equal(t, now.Round(0), through(t, now))

	winter := time.Date(2024, 1, 15, 12, 0, 0, 5, time.UTC)
	locations := []*time.Location{time.FixedZone("", 19800), time.FixedZone("CET", 3600), time.FixedZone("odd", -61), time.FixedZone("UTC", 0)}
	for _, name := range []string{"America/New_York", "CET", "Etc/GMT+5"} {
		location, err := time.LoadLocation(name)
		require.NoError(t, err)
		locations = append(locations, location)
	}
	for _, location := range locations {
		want := winter.In(location)
		got := through(t, want)
		assert.Equal(t, want.String(), got.String())
		assert.Equal(t, location.String(), got.Location().String())
		assert.Equal(t, want.AddDate(0, 6, 0).String(), got.AddDate(0, 6, 0).String(), "summer time")
		assert.Same(t, got.Location(), through(t, want).Location())
	}
}

func TestTimeKeepsItsReadingWhereTheZoneDiffers(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	require.NoError(t, err)
	want := time.Date(2024, 1, 15, 12, 0, 0, 0, paris)
	for _, name := range []string{"Nowhere/Near", "Europe/Sofia"} {
		got, err := mustFor[time.Time](t).Decode(bytes.Replace(encode(t, want), []byte("Europe/Paris"), []byte(name), 1))
		require.NoError(t, err)
		assert.Equal(t, want.String(), got.String())
	}
}

func TestKeysComeBackEqual(t *testing.T) {
	_, err := ForKey[struct{ P *int }]()
	assert.ErrorContains(t, err, ".P (*int): a pointer in a key")
	times, err := ForKey[time.Time]()
	require.NoError(t, err)
	for key, ok := range map[time.Time]bool{time.Now().UTC(): true, time.Unix(1, 0): true, time.Now(): false, time.Now().In(time.FixedZone("x", 1)): false} {
		_, err := times.Append(nil, key)
		assert.Equal(t, ok, err == nil, "%v: %v", key, err)
	}
}

// sealed keeps what UnmarshalBinary is given, and has a field that only its methods can skip.
type sealed struct {
	data []byte
	_    chan int
}

var errSealed = errors.New("sealed: bad")

func (s sealed) MarshalBinary() ([]byte, error) {
	if s.data == nil {
		return nil, errSealed
	}
	return s.data, nil
}

func (s *sealed) UnmarshalBinary(data []byte) error {
	if s.data = data; len(data) == 0 {
		return errSealed
	}
	return nil
}

func TestMarshalers(t *testing.T) {
	exact(t, map[string]sealed{"a": {data: []byte("x")}})
	exact(t, nil, &sealed{data: []byte("x")})
	_, err := mustFor[sealed](t).Append(nil, sealed{})
	assert.ErrorIs(t, err, errSealed)
	_, err = mustFor[sealed](t).Decode([]byte{0})
	assert.ErrorIs(t, err, errSealed)

	type event struct {
		time.Time // promotes a MarshalBinary that would drop Name
		Name      string
	}
	exact(t, event{time.Unix(1, 0).UTC(), "kept"})
	type amount struct {
		*big.Int
		Unit string
	}
	exact(t, amount{big.NewInt(1), "kept"}, amount{})
}

type (
	message       struct{ Name string }
	legacyMessage struct{ XXX_sizecache int32 } //nolint:revive // the generator's name
	// typeMeta is like Kubernetes's: generated, but plain data.
	typeMeta struct{ Kind, APIVersion string }
	resource struct {
		typeMeta
		Name string
	}
)

func (*message) ProtoMessage()       {}
func (*message) ProtoReflect()       {}
func (*legacyMessage) ProtoMessage() {}
func (*typeMeta) ProtoMessage()      {}

func TestPlainStructsWithAProtoMessageMethod(t *testing.T) {
	exact(t, &resource{typeMeta{"Widget", "v1"}, "w"})
}

func refused[T any](t *testing.T, want string) {
	t.Helper()
	_, err := For[T]()
	assert.ErrorIs(t, err, ErrUnsupported)
	assert.ErrorContains(t, err, want)
	assert.ErrorContains(t, err, "WithCodec")
}

func TestRefusedTypes(t *testing.T) {
	type (
		job     struct{ done chan int }
		queue   struct{ Jobs map[string][]*job }
		guarded struct{ mu sync.Mutex }
		money   big.Int
	)
	_, _ = job{}.done, &new(guarded).mu
	refused[queue](t, "codec.queue.Jobs[][].done (chan int)")
	refused[*guarded](t, ".mu (sync.Mutex)")
	refused[func()](t, "a func means nothing")
	refused[uintptr](t, "a uintptr means nothing")
	refused[struct{ Err error }](t, ".Err (error)")
	refused[struct{ N atomic.Int64 }](t, ".N (atomic.Int64)")
	refused[unique.Handle[string]](t, "a handle")
	refused[*time.Location](t, "store its name")
	refused[map[*int]int](t, "[key] (*int)")
	refused[money](t, "word size")
	refused[[]*message](t, "protobuf")
	refused[struct{ *message }](t, ".message (codec.message): a protobuf")
	refused[legacyMessage](t, "protobuf")
}

func TestCyclesAndDepth(t *testing.T) {
	var chain *list
	for range maxDepth {
		chain = &list{chain}
	}
	exact(t, chain)
	_, err := mustFor[*list](t).Append(nil, &list{chain})
	assert.ErrorIs(t, err, errDepth)
	_, err = mustFor[*list](t).Decode(append(bytes.Repeat([]byte{1}, maxDepth+1), 0))
	assert.ErrorIs(t, err, errDepth)

	slice, table := []any{nil, nil}, map[string]any{}
	slice[0], slice[1], table["a"], table["b"] = slice, slice, table, table
	for _, cyclic := range []any{slice, table} {
		_, err = mustFor[any](t).Append(nil, cyclic)
		assert.ErrorIs(t, err, errDepth)
	}
}

func TestSharedPointersStopAtTheSizeLimit(t *testing.T) {
	type diamond struct{ Left, Right *diamond }
	var d *diamond
	for range 100 {
		d = &diamond{d, d}
	}
	e := encoder{start: 1000 - maxSize} // as if all but 1000 bytes were used
	mustFor[*diamond](t).untyped.plan.encode(&e, reflect.ValueOf(&d).Elem())
	assert.ErrorIs(t, e.err, errSize)
}

func malformed[T any](t *testing.T, data []byte, want string) {
	t.Helper()
	c := mustFor[T](t)
	v, err := c.Decode(data)
	assert.ErrorIs(t, err, ErrMalformed)
	assert.ErrorContains(t, err, want)
	assert.Zero(t, v)

	least := uint64(math.MaxUint64)
	for range 3 { // a thread or a collector's worker that starts meanwhile allocates too
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = c.Decode(data)
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	assert.Less(t, least, uint64(64*len(data)+16<<10))
}

func TestMalformedInput(t *testing.T) {
	huge := binary.AppendUvarint(nil, 1<<30)
	malformed[string](t, huge, "ends too early")
	malformed[[]byte](t, huge, "a length")
	malformed[[]int](t, binary.AppendUvarint(nil, math.MaxUint64), "a length")
	malformed[map[int]int](t, huge, "a length")
	malformed[*[1 << 20]int](t, []byte{1}, "a length")
	malformed[map[struct{}]struct{}](t, huge, "same key twice")
	malformed[map[int]int](t, []byte{3, 0, 0, 0, 0}, "same key twice")
	malformed[map[any]bool](t, []byte{2, 4, 0, 0}, "4 is not the tag") // a slice would panic as a key
	malformed[bool](t, []byte{2}, "neither true nor false")
	malformed[int8](t, encode(t, 128), "128 overflows int8")
	malformed[uint16](t, encode(t, uint(1<<16)), "overflows uint16")
	malformed[time.Time](t, []byte{0, 0, 9}, "out of range")
	// Each of these counts would fit what follows it, but together they ask for the input's length squared.
	malformed[nest](t, bytes.Repeat(binary.AppendUvarint(nil, 10_000), 10_000), "a length")
	malformed[ping](t, append(binary.AppendUvarint(nil, 2000), make([]byte, 3000)...), "a length")
	if strconv.IntSize == 32 {
		malformed[int](t, encode(t, int64(1<<40)), "overflows int on this platform")
	}
}

// The bytes and fingerprints below are part of snapshot format 1, on every platform.
func TestEncodingIsFrozen(t *testing.T) {
	type frozen struct {
		B    bool
		U8   level
		I    int
		U    uint
		F    float32
		S    string
		Nil  []byte
		A    [2]byte
		M    map[string]*int8
		T    time.Time
		Addr netip.Addr
		Self *frozen
	}
	v := frozen{true, 200, -2, 300, 1, "hi", nil, [2]byte{7, 8}, map[string]*int8{"k": pointerTo[int8](1)},
		time.Unix(1, 2).In(time.FixedZone("Z", 60)), netip.MustParseAddr("192.0.2.1"), nil}
	assert.Equal(t, "01"+"c8"+"03"+"ac02"+"0000803f"+"026869"+"00"+"0708"+"02016b0102"+"020202015a78"+"04c0000201"+"00", hex.EncodeToString(encode(t, v)))
	assert.Equal(t, "frozen=struct(B:bool)(U8:level=uint8)(I:int)(U:uint)(F:float32)(S:string)(Nil:slice(:uint8))(A:array2(:uint8))"+
		"(M:map(:string)(:ptr(:int8)))(T:Time=time)(Addr:Addr=binary)(Self:ptr(:#0))", string(mustFor[frozen](t).untyped.plan.describe(nil, map[reflect.Type]int{})))

	var tagged []string
	for _, example := range dynamicTypes[:26] {
		tagged = append(tagged, reflect.TypeOf(example).String())
	}
	assert.Equal(t, "bool,string,float64,[]interface {},map[string]interface {},json.Number,int,int8,int16,int32,int64,uint,uint8,uint16,uint32,uint64,"+
		"float32,[]uint8,time.Time,time.Duration,[]string,[]int,[]int64,[]float64,map[string]string,[]map[string]interface {}", strings.Join(tagged, ","))
}

type box[T any] struct{ V T }

func TestFingerprintsTellTypesApart(t *testing.T) {
	prints := []uint64{
		mustFor[int](t).Fingerprint(), mustFor[int64](t).Fingerprint(), mustFor[time.Duration](t).Fingerprint(),
		mustFor[*int](t).Fingerprint(), mustFor[[]int](t).Fingerprint(), mustFor[[1]int](t).Fingerprint(), mustFor[[2]int](t).Fingerprint(),
		mustFor[struct{ A, B int }](t).Fingerprint(), mustFor[struct{ B, A int }](t).Fingerprint(), mustFor[struct{ A, B, C int }](t).Fingerprint(),
		mustFor[netip.Addr](t).Fingerprint(), mustFor[netip.Prefix](t).Fingerprint(),
		mustFor[box[int]](t).Fingerprint(), mustFor[box[level]](t).Fingerprint(), mustFor[nest](t).Fingerprint(),
	}
	for i, fingerprint := range prints {
		assert.NotContains(t, prints[:i], fingerprint, i)
	}
	assert.Equal(t, mustFor[struct{ A int }](t).Fingerprint(), mustFor[struct {
		A int `json:"a"`
	}](t).Fingerprint())
}

type everything struct {
	Private private
	Tree    tree
	Keys    map[any][]float32
	Addr    netip.Addr
	Big     *big.Int
	Array   [2]int16
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(f, everything{}))
	f.Add(encode(f, everything{
		private{name: "a", when: time.Unix(1, 0).In(time.FixedZone("Z", 1)), extra: map[string]any{"a": []any{1.5, "x"}}},
		tree{Children: []tree{{}}}, map[any][]float32{"k": {1}}, netip.IPv6Loopback(), big.NewInt(-5), [2]int16{1, 2},
	}))
	c := mustFor[everything](f)
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := c.Decode(data)
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		// Map order and NaN rule out comparing bytes or values.
		again := encode(t, v)
		v, err = c.Decode(again)
		require.NoError(t, err)
		require.Len(t, encode(t, v), len(again))
	})
}
