package sizeof

// A parent that new writes still bring after the cache's entries have been replaced twice is
// evidently kept by the program, as a schema is. So is one that returns although it could never
// fit. Evicting would not free such a parent, so it is exempt, and only its bookkeeping is charged.
//
// The program may drop an exempt parent while entries still hold it, so exemptions are limited: to
// one large parent of each type, and to a part of the budget for all others together.

const (
	exemptShare = 8 // the part of the budget for the others; a parent above it is large
	turnovers   = 2
)

type exemptions struct {
	large map[*plan]*graph
	bytes int64 // of the others
}

// allow reports whether there is room to exempt g.
func (e *exemptions) allow(g *graph, budget int64) bool {
	if g.bytes > budget/exemptShare {
		return g.shared && e.large[g.plan] == nil
	}
	return g.shared && e.bytes+g.bytes <= budget/exemptShare
}

func (e *exemptions) add(g *graph, budget int64) {
	if g.bytes <= budget/exemptShare {
		e.bytes += g.bytes
		return
	}
	if e.large == nil {
		e.large = map[*plan]*graph{}
	}
	e.large[g.plan] = g
}

func (e *exemptions) remove(g *graph) {
	if e.large[g.plan] == g {
		delete(e.large, g.plan)
	} else {
		e.bytes -= g.bytes
	}
}

// cannotFit reports whether the parent s would leave a cache next to no room for entries.
func (s *Shares) cannotFit(budget int64) bool {
	return s.graph.bytes > budget/exemptShare && s.bytes+s.graph.bytes > budget-budget/exemptShare
}

// trim keeps only the first member of a parent that is not charged yet, if indexing all would take half the budget.
func (s *Shares) trim(budget int64) {
	if g := s.graph; s.bytes > budget/2 {
		s.bytes -= g.indexBytes()
		g.members = []object{g.members[0]}
		s.bytes += g.indexBytes()
	}
}
