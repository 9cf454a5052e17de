package codec

// Time's own MarshalBinary keeps only the offset, so that a restored time would no longer follow
// its zone's rules or print its name.

import (
	"encoding/binary"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/ember/ember/internal/wire"
)

const (
	zoneUTC = iota
	zoneLocal
	zoneFixed // followed by the abbreviation and offset
	zoneNamed // followed by those, and the location's name
)

// A cache of locations holds at most this many, none with longer names.
const (
	maxLocations    = 1024
	maxLocationName = 128
)

var (
	errTime    = errors.New("a time is out of range")
	errTimeKey = errors.New("a time in a key comes back equal only if it is in UTC or Local and has no monotonic reading, so call its UTC method")
)

func (p *plan) fillTime() {
	p.form, p.least = "time", 3
	p.encode = func(e *encoder, v reflect.Value) {
		t := *as[time.Time](v)
		if p.key && !fitForKey(t) {
			e.fail(errTimeKey)
		}
		e.buf = appendTime(e.buf, t)
	}
	p.decode = func(d *decoder, v reflect.Value) {
		t := d.time()
		if p.key && !fitForKey(t) {
			d.Fail(errTimeKey)
		}
		*as[time.Time](v) = t
	}
}

func fitForKey(t time.Time) bool { return t == t.UTC() || t == t.Local() } //nolint:staticcheck // keys are compared with ==

func appendTime(dst []byte, t time.Time) []byte {
	dst = binary.AppendUvarint(binary.AppendVarint(dst, t.Unix()), uint64(t.Nanosecond()))
	switch t.Location() {
	case time.UTC:
		return append(dst, zoneUTC)
	case time.Local:
		return append(dst, zoneLocal)
	}
	abbreviation, offset := t.Zone()
	appendZone := func(kind byte) []byte {
		return binary.AppendVarint(wire.AppendBytes(append(dst, kind), abbreviation), int64(offset))
	}
	name := t.Location().String()
	if start, end := t.ZoneBounds(); name == abbreviation && start.IsZero() && end.IsZero() {
		return appendZone(zoneFixed)
	}
	return wire.AppendBytes(appendZone(zoneNamed), name)
}

func (d *decoder) time() time.Time {
	seconds, nanoseconds, kind := d.Varint(), d.Uvarint(), d.Byte()
	if nanoseconds >= uint64(time.Second) || kind > zoneNamed {
		d.Fail(errTime)
		return time.Time{}
	}
	t := time.Unix(seconds, int64(nanoseconds))
	switch kind {
	case zoneUTC:
		return t.UTC()
	case zoneLocal:
		return t
	}
	abbreviation, offset := string(d.Bytes()), d.Varint()
	if offset != int64(int(offset)) {
		d.Fail(errTime)
	}
	if kind == zoneNamed {
		// Where this machine lacks the zone or has other rules for it, the clock reading is kept.
		if location := locations.get(zone{name: string(d.Bytes()), named: true}); location != nil {
			if a, o := t.In(location).Zone(); a == abbreviation && o == int(offset) {
				return t.In(location)
			}
		}
	}
	return t.In(locations.get(zone{name: abbreviation, offset: int(offset)}))
}

type zone struct {
	name   string
	offset int
	named  bool
}

// locationCache lets decoded times share locations, which are slow to load and outside the budget.
type locationCache struct {
	mu    sync.Mutex // guards known
	known map[zone]*time.Location
}

var locations locationCache

// get returns nil for a named zone that this machine does not have.
func (c *locationCache) get(z zone) *time.Location {
	c.mu.Lock()
	defer c.mu.Unlock()
	location, ok := c.known[z]
	if ok {
		return location
	}
	if z.named {
		location, _ = time.LoadLocation(z.name) // nil on any failure
	} else {
		location = time.FixedZone(z.name, z.offset)
	}
	if c.known == nil || len(c.known) == maxLocations {
		c.known = map[zone]*time.Location{}
	}
	if len(z.name) <= maxLocationName {
		c.known[z] = location
	}
	return location
}
