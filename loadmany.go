package ember

import (
	"context"
	"errors"
)

// GetOrLoadMany returns the values of keys, calling load once for those that are missing and that
// nobody is loading already. A key that load leaves out of its map is not found: it is left out of
// the result too, and remembered under [WithNegativeTTL]. Otherwise the rules are those of
// [Cache.GetOrLoad]. With an error it also returns the values that it did get.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error), opts ...SetOption) (map[K]V, error) {
	r := &request[K, V]{loader: loader[K, V]{many: load}}
	values := make(map[K]V, len(keys))
	var missing []K
	var stale []*entry
	isMissing, isStale := map[K]bool{}, map[K]bool{} // a repeated key could get two flights for one value
	for _, key := range keys {
		var found reading
		value, ok := c.use(key, &found)
		if e := found.entry; e == nil && !isMissing[key] {
			missing, isMissing[key] = append(missing, key), true
		} else if ok {
			values[key] = value
			if c.claimRefresh(e, found.now) && !isStale[key] {
				stale, isStale[key] = append(stale, e), true
			}
		}
	}
	if len(stale) != 0 {
		c.refresh(ctx, r.loader, opts, stale...)
	}
	if len(missing) == 0 {
		return values, nil
	}
	err := c.prepare(ctx, r, opts)
	for err == nil && len(missing) != 0 {
		missing, err = c.fetchMany(ctx, missing, r, values)
	}
	return values, err
}

// fetchMany adds the values of keys to values, and returns the keys that must be loaded again.
func (c *Cache[K, V]) fetchMany(ctx context.Context, keys []K, r *request[K, V], values map[K]V) (again []K, firstErr error) {
	seats, now := make([]seat[K, V], 0, len(keys)), c.nowIfExpiring()
	for _, key := range keys {
		seat, err := c.board(ctx, key, now, r)
		if err != nil {
			firstErr = err
			break
		}
		if seat.flight != nil {
			seats = append(seats, seat)
		} else if seat.entry.present() {
			values[key] = c.valueOf(seat.entry)
		}
	}
	// Its own load goes before any waiting, so that overlapping batches cannot wait for each other.
	c.takeOff(ctx, r)
	for _, seat := range seats {
		switch lease, ok, err := c.collect(ctx, seat); {
		case !ok:
			again = append(again, seat.flight.key)
		case err == nil:
			values[seat.flight.key] = lease.value
		case firstErr == nil && !errors.Is(err, ErrNotFound):
			firstErr = err
		}
	}
	return again, firstErr
}

func (c *Cache[K, V]) flyMany(l *load[K, V]) {
	keys := make([]K, 0, 1+len(l.others))
	for f := range l.flights {
		keys = append(keys, f.key)
	}
	values, err := l.loader.many(l.ctx, keys)
	c.beginLanding(l)
	used := 0
	for f := range l.flights {
		value, found := values[f.key]
		switch {
		case errors.Is(err, ErrNotFound):
			// A batch says "not found" by leaving a key out. Callers must not take its failure for that.
			c.fail(f, errors.New("ember: the batch loader failed: "+err.Error()))
		case err != nil:
			c.fail(f, err)
		case found:
			used++
			c.land(f, &Result[V]{Value: value}, nil)
		default:
			c.land(f, &Result[V]{}, ErrNotFound)
		}
	}
	if c.listener == nil || used == len(values) {
		return
	}
	asked := make(map[K]bool, len(keys))
	for f := range l.flights {
		asked[f.key] = err == nil
	}
	for key, value := range values {
		if !asked[key] {
			c.reject(l, key, value, nil)
		}
	}
}
