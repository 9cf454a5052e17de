package ember_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var budgetSeeds = flag.Uint64("budget-seeds", 6, "the runs of TestABudgetKeepsItsPromises")

// A tenant is a member of a budget, with what the test knows of it.
type tenant struct {
	*ember.Cache[int, int]
	policy ember.Policy
	floor  int64
	pinned map[int]bool // keys that its policy may not evict
}

func newTenant(t *testing.T, b *ember.Budget, random *rand.Rand) *tenant {
	policies := []ember.Policy{ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU, ember.VolatileLRU, ember.VolatileTTL, ember.NoEviction}
	m := &tenant{policy: policies[random.IntN(len(policies))], floor: random.Int64N(2) * sharedSize / 32, pinned: map[int]bool{}}
	m.Cache = sizedInts(t, ember.WithBudget(b), ember.WithPolicy(m.policy), ember.WithMinMemory(m.floor), ember.WithSeed(random.Uint64()))
	return m
}

func (m *tenant) set(key, size int, timed bool) error {
	ttl := ember.NoTTL()
	if timed {
		ttl = ember.TTL(time.Hour)
	}
	err := m.Set(key, size, ttl)
	if err == nil {
		m.pinned[key] = m.policy == ember.NoEviction || !timed && (m.policy == ember.VolatileLRU || m.policy == ember.VolatileTTL)
	}
	return err
}

// mayShrink reports whether m has victims, and is well above its floor.
func (m *tenant) mayShrink() bool {
	victims := m.Len()
	for _, pinned := range m.pinned {
		if pinned {
			victims--
		}
	}
	return victims > 0 && m.Stats().UsedBytes > m.floor
}

func TestABudgetKeepsItsPromises(t *testing.T) {
	for seed := range *budgetSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { useBudgetAtRandom(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func useBudgetAtRandom(t *testing.T, random *rand.Rand) {
	b := openBudget(t)
	tenants := make([]*tenant, 4)
	for i := range tenants {
		tenants[i] = newTenant(t, b, random)
	}
	evicted := func(except *tenant) (sum uint64) {
		for _, m := range tenants {
			if m != except {
				sum += m.Stats().Evicted
			}
		}
		return sum
	}
	for step := range 8000 {
		i, key, before := random.IntN(len(tenants)), random.IntN(400), b.Used()
		switch m, dice := tenants[i], random.IntN(1000); {
		case dice < 2:
			for key, pinned := range m.pinned {
				require.True(t, !pinned || second(m.Peek(key)), "step %d: a pinned key is gone", step)
			}
			require.NoError(t, m.Close())
			tenants[i] = newTenant(t, b, random)
		case dice < 6:
			require.NoError(t, b.Resize(sharedSize>>random.IntN(3)))
			continue // the old size held until now
		case dice < 16:
			elapse(time.Second)
			for _, m := range tenants {
				require.False(t, b.Used() > b.Size() && m.mayShrink(), "step %d: %d of %d, and %v does not evict", step, b.Used(), b.Size(), m.policy)
			}
		case dice < 26:
			elapse(time.Second)
			others := evicted(m)
			if err := m.set(-step-1, int(b.Size()/8+random.Int64N(b.Size())), true); err != nil {
				require.Equal(t, others, evicted(m), "step %d, %v: %v", step, m.policy, err)
			}
			m.Delete(-step - 1)
			delete(m.pinned, -step-1)
		case dice < 200:
			m.Delete(key)
			delete(m.pinned, key)
		default:
			err := m.set(key, random.IntN(2*sizedEntry), random.IntN(3) != 0)
			require.True(t, err == nil || errors.Is(err, ember.ErrOutOfMemory) || errors.Is(err, ember.ErrTooLarge), err)
		}
		used := b.Used()
		if used > max(before, b.Size()) && before > b.Size() && !slices.ContainsFunc(tenants, (*tenant).mayShrink) {
			elapse(time.Second) // with no victims anywhere, a sparse table and its successor exist side by side until the next tick
			used = b.Used()
		}
		require.LessOrEqual(t, used, max(before, b.Size()), "step %d", step)
	}
}
