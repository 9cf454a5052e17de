package ember

import (
	"fmt"
	"reflect"

	"github.com/ember/ember/internal/sizeof"
)

// maxSize caps the size of one entry, so that sums of sizes cannot overflow. No real value comes near it.
const maxSize = 1 << 50

// effortful is a value that states its own free effort.
type effortful interface{ FreeEffort() int }

// A meter weighs keys and values. It runs the caller's code, so never under a lock.
type meter[K comparable, V any] struct {
	keys         *sizeof.Sizer[K]
	values       *sizeof.Sizer[V]
	custom       func(K, V) int64
	fixedKeys    bool
	statesEffort bool // a value may have a FreeEffort method
	byReference  bool // two values may be the same object
}

func newMeter[K comparable, V any](custom func(K, V) int64) meter[K, V] {
	t, method := reflect.TypeFor[V](), reflect.TypeFor[effortful]()
	return meter[K, V]{
		keys: sizeof.For[K](), values: sizeof.For[V](), custom: custom,
		fixedKeys:    sizeof.For[K]().Fixed(),
		statesEffort: t.Kind() == reflect.Interface || t.Implements(method) || reflect.PointerTo(t).Implements(method),
		byReference:  t.Kind() == reflect.Interface || isReference(t.Kind()),
	}
}

// needed reports whether entries can differ in size.
func (m *meter[K, V]) needed() bool {
	return m.custom != nil || !m.fixedKeys || !m.values.Fixed()
}

// size returns the bytes that e's key and value refer to.
func (m *meter[K, V]) size(e *item[K, V], t *terms) (int64, error) {
	switch {
	case t.stated:
		return m.keySize(e) + min(t.size, maxSize), nil
	case e.meta&flagAbsent != 0:
		return m.keySize(e), nil
	case m.custom != nil:
		size := m.custom(e.key, e.value)
		if size < 0 {
			return 0, fmt.Errorf("ember: WithSizer's function returned %d; a size cannot be negative", size)
		}
		return min(size, maxSize), nil
	}
	var keySize int64
	if !m.fixedKeys {
		var err error
		if keySize, err = m.keys.Heap(&e.key); err != nil {
			return 0, err
		}
	}
	valueSize, err := m.values.Heap(&e.value)
	return min(keySize, maxSize) + min(valueSize, maxSize), err
}

// keySize is for entries whose value is not measured. A key that cannot be measured counts as nothing then.
func (m *meter[K, V]) keySize(e *item[K, V]) int64 {
	size, err := m.keys.Heap(&e.key)
	if err != nil {
		return 0
	}
	return min(size, maxSize)
}

// heavy reports whether releasing e's value is worth a trip to the freeing goroutine.
func (m *meter[K, V]) heavy(e *item[K, V]) bool {
	if m.statesEffort {
		stated, ok := any(&e.value).(effortful)
		if !ok {
			stated, ok = any(e.value).(effortful)
		}
		if v := reflect.ValueOf(stated); ok && (v.Kind() != reflect.Pointer || !v.IsNil()) {
			return stated.FreeEffort() > lazyFreeThreshold
		}
	}
	return m.values.Effort(&e.value, lazyFreeThreshold) > lazyFreeThreshold
}

func isReference(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice || kind == reflect.Chan || kind == reflect.UnsafePointer
}

// sameObject reports whether two entries hold one object, which then does not leave the cache
// when one replaces the other. It runs none of the caller's code.
func (c *Cache[K, V]) sameObject(a, b *entry) bool {
	return c.meter.byReference && sameReference(&c.item(a).value, &c.item(b).value)
}

func sameReference[V any](a, b *V) bool {
	x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	if x.Kind() == reflect.Interface {
		x, y = x.Elem(), y.Elem()
	}
	if !isReference(x.Kind()) || !y.IsValid() || x.Type() != y.Type() || x.IsNil() || x.Kind() == reflect.Slice && x.Cap() == 0 {
		return false
	}
	return x.UnsafePointer() == y.UnsafePointer()
}
