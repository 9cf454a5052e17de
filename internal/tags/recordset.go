package tags

import "math/bits"

// chainCost is a record's share of its set: at most 4/3 chains for each record, in an array of at most 3/2 their number.
const chainCost = 2 * bits.UintSize / 8

// A recordSet finds records by name. It uses linear hashing, which grows and shrinks by one chain
// at a time, so its memory follows the number of records. A Go map's follows its past.
type recordSet struct {
	chains []*Record
	count  int
}

func (s *recordSet) chainOf(hash uint32) **Record {
	mask := uint32(1)<<bits.Len(uint(len(s.chains)-1)) - 1
	if int(hash&mask) >= len(s.chains) {
		mask >>= 1 // that chain has not been split off yet
	}
	return &s.chains[hash&mask]
}

func (s *recordSet) find(name string, hash uint32) *Record {
	if s.count == 0 {
		return nil
	}
	r := *s.chainOf(hash)
	for r != nil && (r.hash != hash || r.name != name) {
		r = r.next
	}
	return r
}

// file puts each record of a list in its chain.
func (s *recordSet) file(list *Record) {
	for list != nil {
		r, chain := list, s.chainOf(list.hash)
		list, r.next, *chain = r.next, *chain, r
	}
}

func (s *recordSet) add(r *Record) {
	s.count++
	if last := len(s.chains); s.count > last {
		var split *Record
		if last > 0 {
			parent := s.chainOf(uint32(last))
			split, *parent = *parent, nil
		}
		s.resize(last + 1)
		s.file(split)
	}
	s.file(r)
}

func (s *recordSet) remove(r *Record) {
	link := s.chainOf(r.hash)
	for *link != r {
		link = &(*link).next
	}
	*link, r.next = r.next, nil
	s.count--
	for 3*len(s.chains) > 4*s.count {
		last := len(s.chains) - 1
		merged := s.chains[last]
		s.chains[last] = nil
		s.resize(last)
		s.file(merged)
	}
}

func (s *recordSet) resize(chains int) {
	if chains > cap(s.chains) || 2*cap(s.chains) > 3*chains {
		array := make([]*Record, chains, chains+chains/4)
		copy(array, s.chains)
		s.chains = array
	}
	s.chains = s.chains[:chains]
}
