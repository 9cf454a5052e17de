package sizeof

import (
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	pageBytes = 1 << 16
	noLimit   = math.MaxInt64
)

type page struct {
	Raw   []byte
	Other *page
}

type row struct{ From, Also *page }

func newPage() *page { return &page{Raw: make([]byte, pageBytes)} }

// A store keeps entries and accounts for them as a cache does.
type store struct {
	*testing.T
	meter   *Meter
	budget  int64
	sizes   map[int]Size
	values  map[int]any
	charged int64
}

func newStore(t *testing.T) *store {
	return &store{T: t, meter: meterOf[any](), budget: noLimit, sizes: map[int]Size{}, values: map[int]any{}}
}

func (s *store) set(key int, v any) Size {
	size := measure(s.T, s.meter, key, v)
	s.attach(key, v, size)
	return size
}

func (s *store) attach(key int, v any, size Size) {
	change, ok := s.meter.Attach(size.Shares, s.budget, s.meter.Cost(size.Shares, s.budget))
	require.True(s, ok)
	s.remove(key)
	s.sizes[key], s.values[key] = size, v
	s.charged += size.Bytes + change
}

func (s *store) remove(key int) {
	s.charged -= s.sizes[key].Bytes + s.meter.Detach(s.sizes[key].Shares)
	delete(s.sizes, key)
	delete(s.values, key)
}

// learn shows s two entries that share, and removes them.
func (s *store) learn(build func() any) *store {
	s.set(-1, build())
	require.NotNil(s, s.set(-2, build()).Shares)
	s.remove(-1)
	s.remove(-2)
	require.Zero(s, s.charged)
	return s
}

func storeOfRows(t *testing.T) *store {
	from, also := newPage(), newPage()
	return newStore(t).learn(func() any { return &row{from, also} })
}

func (s *store) assertPages(want float64) {
	s.Helper()
	assert.InDelta(s, want, float64(s.charged)/pageBytes, 0.2)
}

func TestAParentIsChargedWhileAnyEntryHoldsIt(t *testing.T) {
	s, parent := storeOfRows(t), newPage()
	for i := range 10 {
		s.set(i, &row{From: parent})
	}
	for i := range 10 {
		s.assertPages(1)
		s.remove(i)
	}
	assert.Zero(t, s.charged)
	assert.Empty(t, s.meter.index)
}

func TestEveryKindOfReferenceCanBeShared(t *testing.T) {
	buffer, long, items, pages := make([]byte, pageBytes), text(pageBytes), newItems(62), []*page{newPage()}
	for _, build := range []func() any{
		func() any { return &holder[int]{data: buffer} },
		func() any { return &holder[string]{marker: long} },
		func() any { return &holder[map[int][]byte]{marker: items} },
		func() any { return &holder[[]*page]{marker: pages} },
		func() any { return map[string]any{"page": pages[0]} },
		func() any { return row{From: pages[0]} },
	} {
		s := newStore(t).learn(build)
		for i := range 10 {
			s.set(i, build())
		}
		s.assertPages(1)
	}
}

func TestAGraphIsChargedOnceWhereverItIsEntered(t *testing.T) {
	ring := make([]*page, 100) // longer than a walk's stack
	for i := range ring {
		ring[i] = &page{Raw: make([]byte, pageBytes/4)}
	}
	for i, p := range ring {
		p.Other = ring[(i+1)%len(ring)]
	}
	s := storeOfRows(t)
	for i, p := range ring {
		size := s.set(i, &row{From: p})
		assert.Equal(t, 2, size.Objects, "only the row and the pointer's target are visited")
	}
	assert.InDelta(t, 25, s.charged/pageBytes, 1)
}

func TestParentsThatShareAPart(t *testing.T) {
	s, common := storeOfRows(t), newPage()
	first, second := &page{make([]byte, pageBytes), common}, &page{make([]byte, pageBytes), common}
	s.set(0, &row{first, second})
	s.set(1, &row{From: second})
	s.assertPages(3)
	s.remove(0)
	assert.GreaterOrEqual(t, s.charged, int64(2*pageBytes), "the common part is still held")
}

func TestAParentIncludesWhatItsFirstEntryReachedFirst(t *testing.T) {
	s, inner := newStore(t), newPage()
	outer := &page{make([]byte, pageBytes), inner}
	s.learn(func() any { return &row{Also: outer} })
	s.set(0, &row{inner, outer})
	s.set(1, &row{Also: outer})
	s.remove(0)
	s.assertPages(2)
}

func TestASmallObjectThatManyShareIsLeftOut(t *testing.T) {
	m, shared := meterOf[pointsTo](), new(registry)
	for i := range 4 * negligibleReturns {
		measure(t, m, i, pointsTo{shared})
	}
	assert.Zero(t, measure(t, m, -1, pointsTo{shared}).Bytes)
}

func TestInternedKeysAreLeftOut(t *testing.T) {
	m, key := meterOf[map[string]int](), text(32)
	var kept []map[string]int
	for i := range 3 {
		kept = append(kept, map[string]int{key: i})
		measure(t, m, i, kept[i])
	}
	assert.Equal(t, heapOf(t, kept[0])-32, measure(t, m, 3, map[string]int{key: 3}).Bytes)
}

func TestStoringAValueAgainIsNotSharing(t *testing.T) {
	s, value := newStore(t), &row{From: newPage()}
	for key := range 3 {
		assert.Nil(t, s.set(key, value).Shares)
	}
	s = newStore(t)
	for range 3 {
		assert.Nil(t, s.set(0, &row{From: value.From}).Shares)
	}

	s = storeOfRows(t)
	s.set(0, value)
	value.From.Other = newPage()
	s.set(0, value)
	s.assertPages(2)
}

func TestAReusedAddressIsNotSharing(t *testing.T) {
	m := meterOf[*row]()
	for i := range 2 * firstSampled {
		assert.Nil(t, measure(t, m, i, &row{From: newPage()}).Shares)
		runtime.GC()
	}
	assert.Nil(t, m.tracker.Load().scores.Load())
}

func TestSharingThatStartsLateIsFound(t *testing.T) {
	s, parent := newStore(t), newPage()
	for i := range 1000 {
		s.set(i, &row{From: &page{Raw: make([]byte, 200)}})
	}
	alone := 0
	for i := range 1000 {
		if s.set(i, &row{From: parent}).Shares == nil {
			alone++
		}
	}
	assert.Less(t, alone, 300)
}

func TestASiteThatStopsSharingStopsMakingParents(t *testing.T) {
	s, popular := storeOfRows(t), newPage()
	for i := range 4 * hitScore {
		s.set(-1-i, &row{From: popular})
		s.set(i, &row{From: &page{Raw: make([]byte, 200)}})
	}
	assert.Nil(t, s.set(0, &row{From: newPage()}).Shares)
}

func TestConcurrentFirstWritesMakeOneParent(t *testing.T) {
	s, parent := storeOfRows(t), newPage()
	a, b := &row{From: parent}, &row{From: parent}
	sizeA, sizeB := measure[any](t, s.meter, 0, a), measure[any](t, s.meter, 1, b)
	s.attach(0, a, sizeA)
	s.attach(1, b, sizeB)
	s.assertPages(1)
	s.remove(0)
	s.assertPages(1)
}

func TestAttachNeedsCreditForAParentThatHasLeft(t *testing.T) {
	s, parent := storeOfRows(t), newPage()
	s.set(0, &row{From: parent})
	size := measure[any](t, s.meter, 1, &row{From: parent})
	require.Zero(t, s.meter.Cost(size.Shares, noLimit))
	s.remove(0)
	_, ok := s.meter.Attach(size.Shares, noLimit, 0)
	assert.False(t, ok)
	assert.Zero(t, s.meter.SharedBytes())
}

func TestWriteOff(t *testing.T) {
	s, parent := storeOfRows(t), newPage()
	s.set(0, &row{From: parent})
	late := measure[any](t, s.meter, 1, &row{From: parent})
	s.charged -= s.meter.WriteOff()
	s.assertPages(0)
	s.attach(1, nil, late)
	s.remove(0)
	s.assertPages(1)
	s.remove(1)
	assert.Zero(t, s.charged)
}

func TestOneParentOfATypeIsLeftToTheProgram(t *testing.T) {
	s := storeOfRows(t)
	s.budget = 4 * pageBytes
	for n, parent := range []*page{newPage(), newPage()} {
		for i := range 50 {
			s.set(10*n+i%10, &row{From: parent})
		}
		s.assertPages(float64(n))
	}

	var schema *page
	for range 2000 { // so many that their index would not fit either
		schema = &page{Other: schema}
	}
	s = newStore(t)
	s.budget = pageBytes / 2
	measure[any](t, s.meter, 0, &row{From: schema}) // too large, so a cache refuses it
	s.set(1, &row{From: schema})
	s.assertPages(0)
	assert.Greater(t, s.meter.Cost(measure[any](t, s.meter, 2, &row{From: newPage()}).Shares, s.budget), s.budget)
}

func TestSmallParentsAreLeftToTheProgramUpToAPartOfTheBudget(t *testing.T) {
	s, parents := storeOfRows(t), []*page{newPage(), newPage(), newPage(), newPage()}
	s.budget = exemptShare * (2*pageBytes + 1000)
	for i := range 100 {
		s.set(i%8, &row{From: parents[i%4]})
	}
	s.assertPages(2)
	for key := range 8 {
		s.remove(key)
	}
	assert.Zero(t, s.charged)
	assert.Zero(t, s.meter.exempt.bytes)
}

func TestRandomSharingNeverUndercountsOrLeaks(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	s, pages := storeOfRows(t), []*page{nil}
	recent := func() *page { return pages[max(len(pages)-1-random.IntN(8), 0)] }
	for step := range 3000 {
		switch key := random.IntN(30); random.IntN(8) {
		case 0:
			pages = append(pages, &page{make([]byte, 1024), pages[random.IntN(len(pages))]})
		case 1, 2:
			s.remove(key)
		default:
			s.set(key, &row{recent(), recent()})
		}
		reached := map[*page]bool{}
		for _, v := range s.values {
			for _, p := range []*page{v.(*row).From, v.(*row).Also} {
				for ; p != nil; p = p.Other {
					reached[p] = true
				}
			}
		}
		require.GreaterOrEqual(t, s.charged+s.meter.exempt.bytes, int64(1024*len(reached)), "step %d", step)
	}
	for key := range 30 {
		s.remove(key)
	}
	assert.Zero(t, s.charged)
	assert.Empty(t, s.meter.index)
}

func TestWindowsOnOneArrayShareIt(t *testing.T) {
	type results struct{ Rows []tableRow }
	for name, wrap := range map[string]func([]tableRow) any{
		"in a field": func(rows []tableRow) any { return &results{rows} },
		"in a box":   func(rows []tableRow) any { return rows },
	} {
		s, rows := newStore(t), make([]tableRow, 10_000)
		for i := range 100 {
			s.set(i, wrap(rows[10*i:10*i+10]))
		}
		assert.Less(t, s.charged, 3*heapOf(t, rows), name)
		assert.Greater(t, s.charged, heapOf(t, rows), name)
	}

	m, rows := meterOf[[]tableRow](), make([]tableRow, 10_000)
	measure(t, m, 1, rows[:10])
	assert.Zero(t, measure(t, m, 2, rows[10:20]).Bytes, "at the top")
}

func TestLongerViewsOfAnArrayAddOnlyTheirPart(t *testing.T) {
	type chunk struct{ Data []byte }
	s, buffer := newStore(t), make([]byte, 1<<20)
	for i := range 100 {
		s.set(i, &chunk{buffer[(99-i)<<12:][:1<<12]})
	}
	assert.InDelta(t, 1<<20, s.charged-s.sizes[0].Bytes, 1<<16, "the first entry pays in full")
	for i := range 100 {
		s.remove(i)
	}
	assert.Zero(t, s.charged)
}

func TestASmallHandleToParentsIsSharedToo(t *testing.T) {
	type user struct{ Client *row }
	s, first, second := newStore(t), newPage(), newPage()
	s.set(-1, &row{first, second})
	s.set(-2, &row{first, second}) // the pages are parents before the handle is met
	handle := &row{first, second}
	s.set(0, &user{handle})
	size := s.set(1, &user{handle})
	assert.Equal(t, allocOf[user](), size.Bytes)
	assert.NotNil(t, size.Shares.graph)
}
