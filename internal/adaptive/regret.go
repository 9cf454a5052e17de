package adaptive

// Regret is the hits that exact LRU would have had, less those that the cache had. It needs no second cache:
//
//   - LRU would hold the keys that were used last, as many as there are entries. The samples of residents and ghosts
//     give the number of keys of each age, and so the age at which LRU would evict.
//   - A hit on a ghost below that age is one that only LRU would have had, and a hit on a resident above it is one
//     that only the cache had.
//
// The learner's lock guards everything here.

import "math"

const (
	// The recent account answers a loss within an epoch, and soon forgets it.
	recentMemory    = 0.1  // turnovers
	recentTolerance = 0.02 // the share of LRU's hits whose loss is a full alarm

	// The lasting account sees losses that are too thin for one epoch, or that return whenever the alarm ends.
	// It allows the lesser of two losses, and twice that is a full alarm.
	lastingMemory   = 8     // turnovers
	allowedShare    = 0.05  // of LRU's hits
	allowedPerEntry = 0.015 // hits

	// Between these shares of LRU's hits, a lasting loss takes the policy all the way to LRU's order.
	badLoss, worstLoss = 0.25, 0.5

	fewHits = 4 // keeps a ratio of tiny counts from meaning much
)

// ageCounts is what one epoch saw in each span, over all classes.
type ageCounts struct {
	exposure, residentHits, ghostHits [spans]float32
	variance                          float32 // of the regret, by chance alone
}

// compare returns the regret, and LRU's hits. The capacity is the cache's exposure over the epoch.
func (c *ageCounts) compare(capacity float32) (regret, lruHits float32) {
	for span, exposure := range c.exposure {
		if capacity > 0 {
			lruHits += (c.residentHits[span] + c.ghostHits[span]) * capacity / max(exposure, capacity)
		}
		capacity -= exposure
		regret -= c.residentHits[span]
	}
	return regret + lruHits, lruHits
}

// An account is a fading sum of epochs. Its regret stops at zero, so that past gains cannot hide a new loss.
type account struct{ regret, lruHits, variance float32 }

func (a *account) add(epoch account, fade float32) {
	a.regret = max(0, a.regret*fade+epoch.regret)
	a.lruHits = max(tiny, a.lruHits*fade+epoch.lruHits)
	a.variance = max(tiny, a.variance*fade+epoch.variance)
}

// proven returns the regret that chance does not explain.
func (a *account) proven() float32 {
	return a.regret - deviations*float32(math.Sqrt(float64(a.variance)))
}

type regret struct{ recent, lasting account }

func (r *regret) add(seen *ageCounts, capacity, turnovers float32) {
	epoch := account{variance: seen.variance}
	epoch.regret, epoch.lruHits = seen.compare(capacity)
	r.recent.add(epoch, fade(turnovers, recentMemory))
	r.lasting.add(epoch, fade(turnovers, lastingMemory))
}

// alarm returns how sure it is, from 0 to 1, that the cache is behind LRU.
func (r *regret) alarm(entries int) float32 {
	recent := r.recent.proven() / (recentTolerance*r.recent.lruHits + fewHits)
	allowed := min(allowedShare*r.lasting.lruHits, allowedPerEntry*float32(entries)) + 1
	return unit(max(recent, r.lasting.proven()/allowed-1))
}

// severity returns how far behind LRU the cache has been, from 0 for badLoss or less to 1 for worstLoss or more.
func (r *regret) severity() float32 {
	return unit((r.lasting.proven()/(r.lasting.lruHits+fewHits) - badLoss) / (worstLoss - badLoss))
}

// unit limits x to the range from 0 to 1.
func unit(x float32) float32 { return min(max(x, 0), 1) }
