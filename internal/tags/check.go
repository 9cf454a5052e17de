package tags

import "fmt"

// Check validates x against the links of all entries, for tests, and returns what its records should cost.
// No call may be in progress.
func (x *Index) Check(entries []Links) (bytes int64, err error) {
	counts := map[*Record]int{}
	for _, links := range entries {
		for i := range links {
			counts[links[i].record]++
		}
	}
	for r, want := range counts {
		bytes += recordCost(r.name)
		listed := 0
		for link := r.first; link != nil; link = link.next {
			listed++
		}
		if listed != want || x.stripeOf(r.hash).records.find(r.name, r.hash) != r {
			err = fmt.Errorf("tag %q lists %d of its %d links, or is not registered", r.name, listed, want)
		}
	}
	return bytes, err
}
