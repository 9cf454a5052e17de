package main

// Every cache is driven through the same struct of closures, so each pays one indirect call for
// an operation. Each runs on its defaults, or on what its documentation recommends.

import (
	"fmt"
	"time"

	"github.com/Yiling-J/theine-go"
	"github.com/dgraph-io/ristretto/v2"
	hashicorp "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/expirable"
	"github.com/maypok86/otter/v2"
	phuslu "github.com/phuslu/lru"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/ember/ember"
)

type peer string

const (
	emberPeer     peer = "ember"
	otterPeer     peer = "otter"
	theinePeer    peer = "theine"
	ristrettoPeer peer = "ristretto"
	hashicorpPeer peer = "golang-lru"
	phusluPeer    peer = "phuslu"
	xsyncPeer     peer = "xsync" // a map without eviction: the limit, not a rival
)

var allPeers = []peer{emberPeer, otterPeer, theinePeer, ristrettoPeer, hashicorpPeer, phusluPeer, xsyncPeer}

// longTTL makes entries carry a deadline that no run reaches.
const longTTL = time.Hour

// A setup says what a cache must do.
type setup[V any] struct {
	entries int           // the limit, or with bytes the number expected to fit
	bytes   int64         // the limit, if not 0
	weigh   func(V) int64 // with bytes, for caches that cannot measure
	ttl     time.Duration
	// replay asks for policy work to be done before Set returns, as far as the cache can.
	replay  bool
	options []ember.Option
}

func (s setup[V]) limit() int64 {
	if s.bytes > 0 {
		return s.bytes
	}
	return int64(s.entries)
}

func (s setup[V]) cost(v V) int64 {
	if s.bytes > 0 {
		return s.weigh(v)
	}
	return 1
}

type cache[K comparable, V any] struct {
	get    func(K) (V, bool)
	set    func(K, V)
	settle func() // waits for buffered writes
	close  func()
}

func nothing() {}

// must is for errors that only a fault in the benchmark or in a cache can cause.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// open returns an empty cache, or nil if p cannot do what s asks.
func open[K comparable, V any](p peer, s setup[V]) *cache[K, V] {
	switch p {
	case emberPeer:
		return adaptEmber(newEmber[K](s))
	case otterPeer:
		return adaptOtter(otter.Must(otterOptions[K](s)))
	case theinePeer:
		return openTheine[K](s)
	case ristrettoPeer:
		return openRistretto[K](s)
	case hashicorpPeer:
		return openHashicorp[K](s)
	case phusluPeer:
		return openPhuslu[K](s)
	case xsyncPeer:
		return openXsync[K](s)
	}
	panic(fmt.Sprintf("no adapter for %q", p))
}

func newEmber[K comparable, V any](s setup[V]) *ember.Cache[K, V] {
	options := []ember.Option{ember.WithMaxEntries(s.entries)}
	if s.bytes > 0 {
		options[0] = ember.WithMaxMemory(s.bytes)
	}
	if s.ttl > 0 {
		options = append(options, ember.WithTTL(s.ttl))
	}
	return must(ember.New[K, V](append(options, s.options...)...))
}

// The compiler inlines nothing into the closures of a function that it has inlined. So adaptEmber and
// adaptOtter are kept whole, and their calls compile as the other peers' and users' do.
//
//go:noinline
func adaptEmber[K comparable, V any](c *ember.Cache[K, V]) *cache[K, V] {
	return &cache[K, V]{
		get:    func(k K) (V, bool) { return c.Get(k) },
		set:    func(k K, v V) { check(c.Set(k, v)) },
		settle: nothing,
		close:  func() { check(c.Close()) },
	}
}

func otterOptions[K comparable, V any](s setup[V]) *otter.Options[K, V] {
	o := &otter.Options[K, V]{MaximumSize: s.entries}
	if s.bytes > 0 {
		o.MaximumSize, o.MaximumWeight = 0, uint64(s.bytes)
		o.Weigher = func(_ K, v V) uint32 { return uint32(s.weigh(v)) }
	}
	if s.ttl > 0 {
		o.ExpiryCalculator = otter.ExpiryWriting[K, V](s.ttl)
	}
	if s.replay {
		o.InitialCapacity, o.Executor = s.entries, func(task func()) { task() }
	}
	return o
}

//go:noinline
func adaptOtter[K comparable, V any](c *otter.Cache[K, V]) *cache[K, V] {
	return &cache[K, V]{
		get:    func(k K) (V, bool) { return c.GetIfPresent(k) },
		set:    func(k K, v V) { c.Set(k, v) },
		settle: c.CleanUp,
		close:  func() { c.StopAllGoroutines() },
	}
}

// settling makes each of c's writes wait for its buffers if replay is set.
func settling[K comparable, V any](replay bool, c *cache[K, V]) *cache[K, V] {
	if set := c.set; replay {
		c.set = func(k K, v V) { set(k, v); c.settle() }
	}
	return c
}

func openTheine[K comparable, V any](s setup[V]) *cache[K, V] {
	c := must(theine.NewBuilder[K, V](s.limit()).Build())
	return settling(s.replay, &cache[K, V]{
		get:    func(k K) (V, bool) { return c.Get(k) },
		set:    func(k K, v V) { c.SetWithTTL(k, v, s.cost(v), s.ttl) },
		settle: c.Wait,
		close:  c.Close,
	})
}

func openRistretto[K comparable, V any](s setup[V]) *cache[K, V] {
	switch any(*new(K)).(type) {
	case int:
		return any(newRistretto[int](s)).(*cache[K, V])
	case string:
		return any(newRistretto[string](s)).(*cache[K, V])
	}
	return nil // it takes no struct keys
}

func newRistretto[K int | string, V any](s setup[V]) *cache[K, V] {
	c := must(ristretto.NewCache(&ristretto.Config[K, V]{
		NumCounters: 10 * int64(s.entries), MaxCost: s.limit(), BufferItems: 64, IgnoreInternalCost: true,
	}))
	return settling(s.replay, &cache[K, V]{
		get:    func(k K) (V, bool) { return c.Get(k) },
		set:    func(k K, v V) { c.SetWithTTL(k, v, s.cost(v), s.ttl) },
		settle: c.Wait,
		close:  c.Close,
	})
}

func openHashicorp[K comparable, V any](s setup[V]) *cache[K, V] {
	if s.bytes > 0 {
		return nil
	}
	if s.ttl > 0 {
		c := expirable.NewLRU[K, V](s.entries, nil, s.ttl)
		return &cache[K, V]{
			get:    func(k K) (V, bool) { return c.Get(k) },
			set:    func(k K, v V) { c.Add(k, v) },
			settle: nothing,
			close:  c.Purge, // its goroutine cannot be stopped, and keeps the emptied maps alive
		}
	}
	c := must(hashicorp.New[K, V](s.entries))
	return &cache[K, V]{
		get:    func(k K) (V, bool) { return c.Get(k) },
		set:    func(k K, v V) { c.Add(k, v) },
		settle: nothing,
		close:  nothing,
	}
}

func openPhuslu[K comparable, V any](s setup[V]) *cache[K, V] {
	if s.bytes > 0 {
		return nil
	}
	if s.ttl > 0 {
		c := phuslu.NewTTLCache[K, V](s.entries)
		return &cache[K, V]{
			get:    func(k K) (V, bool) { return c.Get(k) },
			set:    func(k K, v V) { c.Set(k, v, s.ttl) },
			settle: nothing,
			close:  nothing,
		}
	}
	c := phuslu.NewLRUCache[K, V](s.entries)
	return &cache[K, V]{
		get:    func(k K) (V, bool) { return c.Get(k) },
		set:    func(k K, v V) { c.Set(k, v) },
		settle: nothing,
		close:  nothing,
	}
}

func openXsync[K comparable, V any](s setup[V]) *cache[K, V] {
	if s.bytes > 0 || s.ttl > 0 {
		return nil
	}
	m := xsync.NewMap[K, V]()
	return &cache[K, V]{
		get:    func(k K) (V, bool) { return m.Load(k) },
		set:    func(k K, v V) { m.Store(k, v) },
		settle: nothing,
		close:  nothing,
	}
}

// fill writes the entries numbered from to to-1, slowly enough that no cache drops one.
func (c *cache[K, V]) fill(from, to int, entry func(i int) (K, V)) {
	const settleEvery = 8192 // well within ristretto's write buffer
	for i := from; i < to; i++ {
		if c.set(entry(i)); i%settleEvery == 0 {
			c.settle()
		}
	}
	c.settle()
}

func intEntry(i int) (key, value int) { return intKey(uint32(i)), i }
