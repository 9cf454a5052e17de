package main

// Each item carries its own state, so that following millions of them takes no memory of its own.
// Off the heap the cache gives out copies, so there the ledger keeps the states, by a number in the payload.

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

// The states of an item.
const (
	decoded  int32 = iota // Restore made it, and may have dropped it for lack of room
	owed                  // the cache has it, or is about to
	returned              // its write was refused, or it was taken
	reported
)

// errDeliberate is what callbacks fail and panic with.
var errDeliberate = errors.New("a deliberate failure")

type item struct {
	key      string
	payload  []byte
	state    atomic.Int32
	poisoned bool // its FreeEffort panics
}

// itemBytes is the allocation of an item on 64-bit platforms.
const itemBytes = 48

const numberBytes = 8

// newItem returns an item whose payload repeats its number.
func newItem(key string, size int, number uint64) *item {
	payload := bytes.Repeat(binary.BigEndian.AppendUint64(nil, number), size/numberBytes+1)[:size]
	// Appending rounds the capacity up to what the allocator hands out.
	return &item{key: key, payload: append([]byte(nil), payload...)}
}

func (it *item) number() uint64 { return binary.BigEndian.Uint64(it.payload) }

func (it *item) intact() bool {
	return bytes.Equal(it.payload[numberBytes:], it.payload[:len(it.payload)-numberBytes])
}

func (it *item) CacheSize() int64 {
	dawdle(5000)
	return itemBytes + int64(cap(it.payload)+len(it.key))
}

func (it *item) FreeEffort() int {
	if it.poisoned {
		panic(errDeliberate)
	}
	return len(it.payload) / 8
}

// dawdle makes one call in so many slow.
func dawdle(calls int) {
	if rand.IntN(calls) == 0 {
		time.Sleep(rand.N(2 * time.Millisecond))
	}
}

type itemCodec struct{}

func (itemCodec) Append(dst []byte, it *item) ([]byte, error) {
	dawdle(5000)
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(it.payload))), it.key...), nil
}

func (itemCodec) Decode(data []byte) (*item, error) {
	if rand.IntN(20_000) == 0 {
		panic(errDeliberate)
	}
	return newItem(string(data[2:]), int(binary.BigEndian.Uint16(data)), 0), nil
}

// exactCodec keeps the payload too. It never panics, since off the heap every read and report goes through it.
type exactCodec struct{}

func (exactCodec) Append(dst []byte, it *item) ([]byte, error) {
	dst, err := itemCodec{}.Append(dst, it)
	return append(dst, it.payload...), err
}

func (exactCodec) Decode(data []byte) (*item, error) {
	dawdle(5000)
	keyEnd := len(data) - int(binary.BigEndian.Uint16(data))
	return &item{key: string(data[2:keyEnd]), payload: data[keyEnd:]}, nil
}

// A ledger follows who owns each item, and keeps the first failure.
type ledger struct {
	owed, adopted atomic.Int64
	causes        [ember.Rejected + 1]atomic.Int64
	closing       atomic.Bool
	first         atomic.Pointer[error]
	issued        atomic.Uint64
	states        *sync.Map // off the heap: the *atomic.Int32 of each item that is owed, by its number
}

// stateOf returns the state that an item shares with its copies.
func (l *ledger) stateOf(it *item) *atomic.Int32 {
	if l.states == nil {
		return &it.state
	}
	if state, ok := l.states.Load(it.number()); ok {
		return state.(*atomic.Int32)
	}
	settled := new(atomic.Int32)
	settled.Store(returned)
	return settled
}

// bytes returns about how much heap the states take.
func (l *ledger) bytes() int64 {
	const perState = 160
	if l.states == nil {
		return 0
	}
	return perState * l.owed.Load()
}

func (l *ledger) fail(format string, args ...any) { l.check(fmt.Errorf(format, args...)) }

// check records err, unless it is one of the allowed or comes from closing the cache.
func (l *ledger) check(err error, allowed ...error) {
	for _, other := range allowed {
		if errors.Is(err, other) {
			return
		}
	}
	if err != nil && (!l.closing.Load() || !errors.Is(err, ember.ErrClosed)) {
		l.first.CompareAndSwap(nil, &err)
	}
}

func (l *ledger) failure() error {
	if err := l.first.Load(); err != nil {
		return *err
	}
	return nil
}

// issue returns an item for the cache.
func (l *ledger) issue(key string) *item {
	it := newItem(key, 16+rand.IntN(1<<rand.IntN(13)), l.issued.Add(1))
	if l.states != nil {
		l.states.Store(it.number(), new(atomic.Int32))
	}
	l.stateOf(it).Store(owed)
	l.owed.Add(1)
	return it
}

// see checks an item that the cache gave out. One that Restore made is now known to be owed a report.
func (l *ledger) see(key string, it *item) {
	if it.key != key {
		l.fail("key %s gave the value of key %s", key, it.key)
	}
	if !it.intact() {
		l.fail("a value of key %s is damaged", key)
	}
	if l.stateOf(it).CompareAndSwap(decoded, owed) {
		l.owed.Add(1)
		l.adopted.Add(1)
	}
}

// settle records that an item has left the cache, which it may do only once.
func (l *ledger) settle(key string, it *item, state int32) {
	l.see(key, it)
	if was := l.stateOf(it).Swap(state); was != owed {
		l.fail("a value of key %s left twice: its state was %d and is %d", key, was, state)
	}
	if l.states != nil {
		l.states.Delete(it.number())
	}
	l.owed.Add(-1)
}

func (l *ledger) tally() string {
	var text strings.Builder
	for cause := ember.Deleted; cause <= ember.Rejected; cause++ {
		fmt.Fprintf(&text, " %d %v", l.causes[cause].Load(), cause)
	}
	return text.String()
}

// listen is the cache's listener. It may be slow, call the cache or panic.
func (s *soak) listen(key string, it *item, cause ember.Cause) {
	s.settle(key, it, reported)
	s.causes[cause].Add(1)
	switch dawdle(2000); rand.IntN(500) {
	case 0:
		panic(errDeliberate)
	case 1:
		s.cache.Delete(key)
	case 2:
		s.give(key, func(it *item) (bool, error) { return s.cache.Add(key, it) })
	}
}

// give offers a new item to write, and takes it back if write does not store it or panics.
func (s *soak) give(key string, write func(*item) (stored bool, err error)) {
	it, stored := s.issue(key), false
	it.poisoned = rand.IntN(1000) == 0
	defer func() {
		if !stored {
			s.settle(key, it, returned)
		}
	}()
	stored, err := write(it)
	s.check(err, ember.ErrOutOfMemory, ember.ErrTooLarge)
}
