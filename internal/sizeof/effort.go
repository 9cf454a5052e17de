package sizeof

import "unsafe"

// Effort returns about how many allocations *value refers to, judging by the lengths of the slices
// and maps that lie in the value itself. It reads nothing that a pointer leads to, so it is safe
// whatever other goroutines do.
func (m *Meter) Effort(value unsafe.Pointer) int { return m.planner.effort(m.value, address{value}) }

func (c *planner) effort(p *plan, a address) (count int) {
	for i := range p.steps {
		s := &p.steps[i]
		switch field := a.plus(s.offset); s.kind {
		case stepString:
			count += min(len(*as[string](field)), 1)
		case stepSlice:
			slice := as[sliceHeader](field)
			if count += int(min(slice.cap, 1)); !s.target.elem.flat() {
				count += int(min(slice.len, maxEffort))
			}
		case stepArray:
			for j := range s.count {
				count += c.effort(s.target, field.plus(j*s.target.size))
			}
		case stepMap:
			count += min(peekMapLen(field.pointer()), maxEffort)
		case stepAny, stepInterface:
			count += c.dynamicEffort(field.dynamic(s.kind))
		case stepPointer, stepChannel:
			count += int(min(field.peekWord(), 1))
		default:
			count++
		}
		count = min(count, maxEffort)
	}
	return count
}

// maxEffort keeps a sum of lengths from overflowing.
const maxEffort = 1 << 20

// dynamicEffort looks into the box of a slice, which never changes.
func (c *planner) dynamicEffort(v any) int {
	if v == nil {
		return 0
	}
	switch p, data := c.planOf(v), headerOf(v).data; {
	case p.elem != nil:
		return c.effort(p, data)
	case p.mapping != nil:
		return min(peekMapLen(data), maxEffort)
	}
	return 1
}
