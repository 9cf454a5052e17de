package ember

// Flights returns the number of keys that are registered as being loaded.
func (c *Cache[K, V]) Flights() (n int) {
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		s.mu.Lock()
		n += len(c.flightsOf(s).byKey)
		s.mu.Unlock()
	}
	return n
}

// BackgroundIsAwake reports whether a background run is to follow.
func (c *Cache[K, V]) BackgroundIsAwake() bool { return c.background.wanted.Load() }
