package ember

// Some configurations need more of each entry than others. Configure switches to one in three
// steps: it makes new entries have the shape, rewrites the stored ones, and only then installs the
// rest. It holds no lock meanwhile, since the rewriting runs the caller's code; other calls carry
// config.reshaping along, and one that needs the same shape walks beside it.

// An entryShape is what a configuration needs every entry to have.
type entryShape struct {
	measures  bool   // its size
	baseFlags uint32 // at least these words
}

func (s entryShape) with(other entryShape) entryShape {
	return entryShape{s.measures || other.measures, s.baseFlags | other.baseFlags}
}

func (s entryShape) covers(other entryShape) bool { return s.with(other) == s }

func (c *Cache[K, V]) shapeFor(cfg *config) (shape entryShape) {
	if cfg.maxMemory != unlimited {
		shape.measures = c.meter.needed()
		if cfg.policy.class() == timedKeys {
			shape.baseFlags = flagDeadline // so that Expire needs no room in a cache that cannot make any
		}
	}
	return shape
}

func (c *Cache[K, V]) deriveShape(cfg *config) {
	if cfg.entryShape = c.shapeFor(cfg); cfg.reshaping != nil {
		cfg.entryShape = cfg.with(*cfg.reshaping)
	}
	cfg.shortcutShape = c.shortcutShape(cfg)
}

// beginReshaping makes new entries have at least the needed shape. It returns nil if old is no longer the configuration.
func (c *Cache[K, V]) beginReshaping(old *config, needed entryShape) *entryShape {
	if old.reshaping != nil {
		if old.reshaping.covers(needed) {
			return old.reshaping
		}
		needed = needed.with(*old.reshaping)
	}
	if !c.setReshaping(old, &needed) {
		return nil
	}
	return &needed
}

func (c *Cache[K, V]) endReshaping(shape *entryShape) {
	for cfg := c.config.Load(); shape != nil && cfg.reshaping == shape; cfg = c.config.Load() {
		c.setReshaping(cfg, nil)
	}
}

func (c *Cache[K, V]) setReshaping(old *config, shape *entryShape) bool {
	cfg := *old
	cfg.reshaping = shape
	c.deriveShape(&cfg)
	return c.config.CompareAndSwap(old, &cfg)
}

// reshapeStored rewrites the entries that lack shape, and drops such ones that hold no live value.
func (c *Cache[K, V]) reshapeStored(shape entryShape) error {
	for e := range c.walk {
		hash, key := e.hash, c.item(e).key
		for ; e != nil && !(entryShape{e.measured(), e.loadMeta()}).covers(shape); e = c.find(hash, key) {
			if !c.config.Load().covers(shape) {
				return nil // another call ended the reshaping; Configure will notice
			}
			if c.lookup(hash, key) == nil {
				c.discard(e)
				continue
			}
			w := c.rewrite(e, remeasuring)
			_, err := c.store(&w)
			if isAboutRoom(err) {
				break
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
