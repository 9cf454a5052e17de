package ember_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A resource is a value that must be reported once, and not while it is leased.
type resource struct {
	key     int
	reports atomic.Int32
}

// A loadStress mixes every feature of loading on real goroutines, where workers and loads are reused.
type loadStress struct {
	t       *testing.T
	cache   *ember.Cache[int, *resource]
	running atomic.Int32 // loaders

	mu   sync.Mutex
	made []*resource
}

const stressKeys = 24

func (s *loadStress) newResource(key int) *resource {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made = append(s.made, &resource{key: key})
	return s.made[len(s.made)-1]
}

// loader returns one whose behaviour the seed decides.
func (s *loadStress) loader(seed uint64) func(context.Context, int) (*resource, error) {
	return func(ctx context.Context, key int) (*resource, error) {
		s.running.Add(1)
		defer s.running.Add(-1)
		r := rand.New(rand.NewPCG(seed, uint64(key)))
		switch r.IntN(16) {
		case 0, 1:
			return nil, errSource
		case 2:
			return nil, ember.ErrNotFound
		case 3:
			<-ctx.Done()
			return nil, ctx.Err()
		case 4:
			time.Sleep(time.Duration(r.IntN(3000)) * time.Microsecond)
		case 5:
			panic("boom")
		case 6, 7, 8:
			s.step(ctx, r)
		}
		return s.newResource(key), nil
	}
}

func (s *loadStress) step(ctx context.Context, r *rand.Rand) {
	defer func() {
		if problem := recover(); problem != nil && problem != "boom" {
			panic(problem)
		}
	}()
	if r.IntN(2) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(r.IntN(2000))*time.Microsecond)
		defer cancel()
	}
	c, key, load := s.cache, r.IntN(stressKeys), s.loader(r.Uint64())
	switch r.IntN(16) {
	case 0:
		c.Delete(key)
	case 1:
		c.DeleteTag("t")
	case 2:
		_ = c.Configure(ember.WithMaxLoads(r.IntN(4)), ember.WithRetryDelay(time.Duration(r.IntN(2))*100*time.Microsecond))
	case 3:
		value, err := c.Refresh(ctx, key, load)
		s.check(key, value, err)
	case 4, 5, 6:
		values, _ := c.GetOrLoadMany(ctx, []int{key, r.IntN(stressKeys), r.IntN(stressKeys)}, func(ctx context.Context, keys []int) (map[int]*resource, error) {
			first, err := load(ctx, keys[0])
			if err != nil {
				return nil, errors.Join(errSource, err)
			}
			values := map[int]*resource{keys[0]: first}
			for _, key := range keys[1:] {
				values[key] = s.newResource(key)
			}
			return values, nil
		})
		for key, value := range values {
			s.check(key, value, nil)
		}
	case 7, 8, 9, 10:
		lease, err := c.AcquireOrLoad(ctx, key, load)
		defer lease.Release()
		s.check(key, lease.Value(), err)
		if err == nil {
			c.Delete(key)
			assert.Zero(s.t, lease.Value().reports.Load(), "a leased value was reported")
		}
	default:
		value, err := c.GetOrLoad(ctx, key, load, ember.Tags("t"))
		s.check(key, value, err)
	}
}

func (s *loadStress) check(key int, value *resource, err error) {
	if err == nil && (value == nil || value.key != key) || err != nil && value != nil {
		s.t.Errorf("key %d gave %v, %v", key, value, err)
	}
}

func TestLoadingFeaturesTogetherOnRealGoroutines(t *testing.T) {
	for seed := range uint64(4) {
		s := &loadStress{t: t}
		s.cache = open[int, *resource](t, ember.WithMaxEntries(stressKeys/2), ember.WithLoadTimeout(2*time.Millisecond),
			ember.WithRefreshAfter(200*time.Microsecond), ember.WithMaxStale(time.Duration(seed)*200*time.Microsecond),
			ember.WithTTL(5*time.Millisecond), ember.WithNegativeTTL(100*time.Microsecond),
			ember.WithOnRemove(func(_ int, value *resource, _ ember.Cause) { value.reports.Add(1) }))
		together(12, func(worker int) {
			r := rand.New(rand.NewPCG(seed, uint64(worker)))
			for i := range 400 {
				s.step(context.Background(), r)
				if seed%2 == 1 && worker == 0 && i == 300 {
					assert.NoError(t, s.cache.Close())
				}
			}
		})
		require.Eventually(t, func() bool { return s.cache.Flights() == 0 }, time.Minute, time.Millisecond)
		require.NoError(t, s.cache.Close())
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			require.Zero(t, s.running.Load())
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, value := range s.made {
				require.EqualValues(t, 1, value.reports.Load())
			}
		}, 30*time.Second, 10*time.Millisecond)
	}
}
