package snapfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/wire"
)

var testHeader = Header{time.Unix(1e9, 5), 7, Type{1, "k"}, Type{2, "v"}, 3, 4, false}

func plain(key string, value []byte) Record {
	return Record{Key: []byte(key), Value: value, Deadline: Never, Limit: Never, RefreshAt: Never}
}

var testRecords = []Record{
	plain("", []byte{}),
	{Key: []byte("a"), Value: []byte("1"), Deadline: -5, Limit: -5, RefreshAt: Never, Stated: true, Uses: -3},
	{Key: []byte("b"), Value: []byte("2"), Deadline: 5, Idle: 6, Limit: Never, RefreshAt: 0, Stated: true, Size: 1 << 40, Tags: []string{"", "x"}, Uses: 9, Age: 1 << 33},
}

func write(t testing.TB, records ...Record) []byte { return writeUnder(t, testHeader, records...) }

func writeUnder(t testing.TB, header Header, records ...Record) []byte {
	var buf bytes.Buffer
	w, err := NewWriter(&buf, header)
	require.NoError(t, err)
	for i := range records {
		require.NoError(t, w.Add(&records[i]))
	}
	require.NoError(t, w.Finish())
	return buf.Bytes()
}

func read(in io.Reader) (records []Record, err error) {
	r, err := NewReader(in)
	if err != nil {
		return nil, err
	}
	err = r.Each(func(record *Record) error {
		kept := *record
		kept.Key, kept.Value = bytes.Clone(kept.Key), bytes.Clone(kept.Value)
		records = append(records, kept)
		return nil
	})
	return records, err
}

func readError(data []byte) error {
	_, err := read(bytes.NewReader(data))
	return err
}

type block struct {
	kind    byte
	payload []byte
}

// sealed returns a snapshot of any blocks, with valid checksums.
func sealed(blocks ...block) []byte {
	var buf bytes.Buffer
	w, _ := newBlockWriter(&buf, plainFormat)
	for _, b := range blocks {
		w.buf = append(w.buf, b.payload...)
		_ = w.flush(b.kind)
	}
	return buf.Bytes()
}

func TestRoundTrip(t *testing.T) {
	records := slices.Concat(testRecords, []Record{plain("big", bytes.Repeat([]byte("x"), 5*blockSize))}, slices.Repeat(testRecords, 3000))
	in := bytes.NewReader(append(write(t, records...), "next"...))
	got, err := read(iotest.HalfReader(in))
	require.NoError(t, err)
	assert.Equal(t, records, got)
	assert.Equal(t, len("next"), in.Len())

	r, err := NewReader(bytes.NewReader(write(t)))
	require.NoError(t, err)
	assert.Equal(t, testHeader, r.Header)
	assert.NoError(t, r.Verify())
}

func TestEveryCutAndFlippedBitIsCaught(t *testing.T) {
	data := write(t, testRecords...)
	for i := range data {
		require.ErrorIs(t, readError(data[:i]), ErrTruncated, i)
		for bit := range 8 {
			data[i] ^= 1 << bit
			require.ErrorIs(t, readError(data), ErrCorrupt, i)
			data[i] ^= 1 << bit
		}
	}
}

func TestMovedBlocksAreCaught(t *testing.T) {
	a, b := plain("a", make([]byte, blockSize)), plain("b", make([]byte, blockSize))
	data := write(t, a, b)
	start, size := len(sealed(block{kindHeader, testHeader.append(nil)})), payloadStart+len(a.append(nil, plainFlags))+sumSize
	head, first, second, end := data[:start], data[start:][:size], data[start+size:][:size], data[start+2*size:]
	require.Equal(t, []byte{kindRecords, kindRecords, kindEnd}, []byte{first[0], second[0], end[0]})
	assert.ErrorIs(t, readError(slices.Concat(head, second, first, end)), ErrCorrupt)
	assert.ErrorIs(t, readError(slices.Concat(head, first, first, end)), ErrCorrupt)
	assert.ErrorIs(t, readError(slices.Concat(head, first, end)), ErrCorrupt)
}

func TestOtherFormats(t *testing.T) {
	preamble := func(v uint32) []byte { return new(chain).seal(binary.LittleEndian.AppendUint32([]byte(magic), v)) }
	assert.ErrorIs(t, readError(preamble(3)), ErrNewer)
	assert.ErrorContains(t, readError(preamble(3)), "format 3")
	assert.ErrorIs(t, readError(preamble(0)), ErrCorrupt)
	assert.ErrorContains(t, readError([]byte("{}")), "no snapshot")
}

func TestOnlyCostsTakeFormat2(t *testing.T) {
	header, costly := testHeader, testRecords[2]
	header.Costs, costly.Cost = true, time.Second

	data := writeUnder(t, header, costly, testRecords[1])
	assert.Equal(t, byte(2), data[len(magic)])
	got, err := read(bytes.NewReader(data))
	require.NoError(t, err)
	assert.Equal(t, []Record{costly, testRecords[1]}, got)

	data = write(t, costly)
	assert.Equal(t, byte(1), data[len(magic)])
	assert.Equal(t, write(t, testRecords[2]), data, "the cost is left out")

	inFormat1 := sealed(block{kindHeader, header.append(nil)}, block{kindRecords, costly.append(nil, header.flags())}, block{kindEnd, []byte{1}})
	assert.ErrorContains(t, readError(inFormat1), "unknown flags")

	in := wire.NewReader([]byte{hasCost, 0, 0, 0, 0, 0})
	new(Record).parse(&in, header.flags())
	assert.ErrorIs(t, in.Err(), errCost)
}

func TestAClaimedLengthAllocatesLittle(t *testing.T) {
	for length, want := range map[uint32]error{maxBlockSize: ErrTruncated, maxBlockSize + 1: ErrCorrupt} {
		var buf bytes.Buffer
		w, err := newBlockWriter(&buf, plainFormat)
		require.NoError(t, err)
		buf.Write(w.chain.seal(binary.LittleEndian.AppendUint32([]byte{kindHeader}, length)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err = readError(buf.Bytes())
		runtime.ReadMemStats(&after)
		assert.ErrorIs(t, err, want)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

func TestMalformedBlocksWithValidChecksums(t *testing.T) {
	header, end := block{kindHeader, testHeader.append(nil)}, block{kindEnd, []byte{1}}
	with := func(change func(*Record)) []byte {
		r := plain("k", nil)
		change(&r)
		return write(t, r)
	}
	for want, data := range map[string][]byte{
		"header is malformed": sealed(end),
		"unexpected kind":     sealed(header, header),
		"number of records":   sealed(header, end),
		"unknown flags":       sealed(header, block{kindRecords, []byte{0x80, 0, 0, 0, 0}}, end),
		"ends too early":      sealed(header, block{kindRecords, []byte{0, 9}}, end),
		"cut short":           sealed(header, block{kindRecords, binary.AppendUvarint([]byte{hasTags, 0, 0, 0, 0}, 1<<60)}, end),
		"idle timeout":        with(func(r *Record) { r.Idle = 1 }),
		"size is negative":    with(func(r *Record) { r.Stated, r.Size = true, -1 }),
		"out of order":        with(func(r *Record) { r.Tags = []string{"a", "a"} }),
	} {
		assert.ErrorIs(t, readError(data), ErrCorrupt, want)
		assert.ErrorContains(t, readError(data), want)
	}
}

func TestAReadErrorIsNotCalledDamage(t *testing.T) {
	broken := errors.New("connection reset")
	_, err := read(io.MultiReader(bytes.NewReader(write(t)[:30]), iotest.ErrReader(broken)))
	assert.ErrorIs(t, err, broken)
	assert.NotErrorIs(t, err, ErrTruncated)
}

// FuzzBlocks seals its input, which would otherwise never get past the checksums.
func FuzzBlocks(f *testing.F) {
	for _, r := range testRecords {
		f.Add(testHeader.append(nil), r.append(nil, plainFlags), []byte{1})
	}
	f.Fuzz(func(t *testing.T, header, payload, end []byte) {
		records, err := read(bytes.NewReader(sealed(block{kindHeader, header}, block{kindRecords, payload}, block{kindEnd, end})))
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		again, err := read(bytes.NewReader(write(t, records...)))
		require.NoError(t, err)
		require.Equal(t, records, again)
	})
}
