package nearcache

// This file ends local copies. sharedread.go explains the order of the steps.

import "context"

// invalidate applies the server's announcement that name has changed.
func (c *Cache[K, V]) invalidate(name string) {
	if encoded, ok := c.server.suffix(valueKind, name); ok {
		// A name that does not decode is no key of ours, and has no copy.
		if key, err := c.config.KeyCodec.Decode([]byte(encoded)); err == nil {
			c.forget(key)
		}
	} else if tag, ok := c.server.suffix(noticeKind, name); ok {
		c.forgetTag(tag)
	}
	c.counts.invalidations.Add(1)
}

func (c *Cache[K, V]) forget(key K) {
	c.reads.end(key, nil)
	c.local.Delete(key)
}

func (c *Cache[K, V]) forgetTag(tag string) {
	c.reads.logDeletion(tag)
	c.local.DeleteTag(tag)
}

// freeRevoked frees the copies under revoked leases at each request. It has
// its own goroutine because a walk of the cache would hold up heartbeats.
func (c *Cache[K, V]) freeRevoked(ctx context.Context, requests <-chan struct{}) {
	for {
		select {
		case <-requests:
			c.local.DeleteFunc(func(_ K, held localCopy[V]) bool { return held.lease.revoked() })
		case <-ctx.Done():
			return
		}
	}
}
