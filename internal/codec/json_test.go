package codec

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSONRoundTrip(t *testing.T) {
	type account struct {
		Balance big.Int         `json:"balance"` // its methods have pointer receivers
		Extra   json.RawMessage `json:"extra"`
	}
	var c JSON[account]
	want := account{*big.NewInt(7), json.RawMessage(`[1]`)}
	data, err := c.Append([]byte("kept"), want)
	require.NoError(t, err)
	assert.Equal(t, `kept{"balance":7,"extra":[1]}`, string(data))

	got, err := c.Decode(data[4:])
	require.NoError(t, err)
	clear(data)
	assert.Equal(t, want, got)
}

func TestJSONErrors(t *testing.T) {
	var c JSON[float64]
	data, err := c.Append([]byte("kept"), math.NaN())
	assert.ErrorContains(t, err, "NaN")
	assert.Equal(t, "kept", string(data))
	_, err = c.Decode([]byte("1 2"))
	assert.Error(t, err)
	assert.Equal(t, "codec.JSON[float64]", fmt.Sprintf("%T", c), "snapshots record this name")
}

func TestJSONChecksItsType(t *testing.T) {
	type (
		hooks struct{ Done func() }
		fine  struct {
			Next    *fine
			When    time.Time
			Hosts   map[netip.Addr][]any
			Skipped chan int `json:"-"`
			_       hooks
		}
	)
	assert.NoError(t, JSON[fine]{}.CheckType())
	for want, c := range map[string]Checker{
		"[][].Done: json: unsupported type: func()": JSON[[]map[string]*hooks]{},
		".hooks.Done":                           JSON[struct{ *hooks }]{},
		"map[struct { X int }]int":              JSON[map[struct{ X int }]int]{},
		"event.Subject: JSON cannot be decoded": JSON[event]{},
	} {
		assert.ErrorIs(t, c.CheckType(), ErrUnsupported)
		assert.ErrorContains(t, c.CheckType(), want)
	}
}

type (
	// These have a method for one direction only.
	writtenAsName  int
	writtenAsCount struct{ N int }
	writtenByField struct{ N *int }
	readOnly       struct{ Updates chan int }
	readByKind     struct{ Shape fmt.Stringer }

	privatePart struct{ N int }
)

func (writtenAsName) MarshalText() ([]byte, error)  { return []byte("name"), nil }
func (writtenAsCount) MarshalJSON() ([]byte, error) { return []byte(`{"N": 1, "Twice": 2}`), nil }
func (w writtenByField) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"N": %d}`, *w.N), nil
}
func (*readOnly) UnmarshalJSON([]byte) error   { return nil }
func (*readByKind) UnmarshalJSON([]byte) error { return nil }

func TestJSONRefusesWhatGoesOneWayOnly(t *testing.T) {
	for want, c := range map[string]Checker{
		".Level":       JSON[struct{ Level writtenAsName }]{},
		"[key]":        JSON[map[writtenAsName]int]{},
		"chan int":     JSON[[]readOnly]{},
		".privatePart": JSON[struct{ *privatePart }]{},
	} {
		assert.ErrorIs(t, c.CheckType(), ErrUnsupported)
		assert.ErrorContains(t, c.CheckType(), want)
	}
	for _, c := range []Checker{JSON[writtenAsCount]{}, JSON[writtenByField]{}, JSON[readByKind]{}, JSON[struct{ privatePart }]{}} {
		assert.NoError(t, c.CheckType(), "%T", c)
	}
}
