package main

// The caches that keep bytes out of the collector's sight. Each is read in its cheapest way, into a buffer where it can.

import (
	"context"
	"time"
	"unsafe"

	"github.com/VictoriaMetrics/fastcache"
	"github.com/allegro/bigcache/v3"
	"github.com/coocood/freecache"

	"github.com/ember/ember"
)

const (
	emberHeapPeer peer = "ember on the heap"
	bigcachePeer  peer = "bigcache"
	fastcachePeer peer = "fastcache"
	freecachePeer peer = "freecache"
)

var byteCachePeers = []peer{emberPeer, bigcachePeer, fastcachePeer, freecachePeer}

// A byteCache keeps neither the key nor the value that it is given.
type byteCache struct {
	get func(buffer, key []byte) bool
	set func(key, value []byte)
}

func asText(key []byte) string { return unsafe.String(&key[0], len(key)) }

func openByteCache(p peer, budget int64, meanValue int) byteCache {
	switch p {
	case bigcachePeer:
		config := bigcache.DefaultConfig(24 * time.Hour)
		config.CleanWindow, config.Verbose, config.HardMaxCacheSize = 0, false, int(budget>>20)
		config.MaxEntrySize, config.MaxEntriesInWindow = meanValue, int(budget)/meanValue
		c := must(bigcache.New(context.Background(), config))
		return byteCache{
			get: func(_, key []byte) bool { _, err := c.Get(asText(key)); return err == nil },
			set: func(key, value []byte) { check(c.Set(asText(key), value)) },
		}
	case fastcachePeer:
		c := fastcache.New(int(budget))
		return byteCache{
			get: func(buffer, key []byte) bool { _, ok := c.HasGet(buffer[:0], key); return ok },
			set: func(key, value []byte) { c.Set(key, value) },
		}
	case freecachePeer:
		c := freecache.NewCache(int(budget))
		return byteCache{
			get: func(buffer, key []byte) bool { _, err := c.GetWithBuf(key, buffer); return err == nil },
			set: func(key, value []byte) { check(c.Set(key, value, 0)) },
		}
	}
	return openEmberBytes(budget, p == emberPeer)
}

//go:noinline
func openEmberBytes(budget int64, offHeap bool) byteCache {
	options := []ember.Option{ember.WithMaxMemory(budget)}
	if offHeap {
		options = append(options, ember.WithOffHeap())
	}
	c := must(ember.New[string, []byte](options...))
	return byteCache{
		get: func(buffer, key []byte) bool { _, ok := ember.Append(c, buffer[:0], asText(key)); return ok },
		set: func(key, value []byte) {
			if !offHeap {
				value = append([]byte(nil), value...)
			}
			check(c.Set(asText(key), value))
		},
	}
}
