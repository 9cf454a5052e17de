package sizeof

import (
	"testing"
	"unsafe"
)

func benchmarkHeap[T any](b *testing.B, name string, v T) {
	m, key := meterOf[T](), 0
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			key++
			if _, err := m.Measure(nil, unsafe.Pointer(&v), uint64(key)); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkHeap(b *testing.B) {
	type record struct {
		Name, Email string
		Body        []byte
		Quota       *quota
	}
	type user struct{ ID, Name, Email, City string }
	benchmarkHeap(b, "string", text(24))
	benchmarkHeap(b, "bytes", make([]byte, 100))
	benchmarkHeap(b, "flat pointer", &quota{})
	benchmarkHeap(b, "strings", &user{text(8), text(12), text(30), text(10)})
	benchmarkHeap(b, "record", &record{text(12), text(30), make([]byte, 200), &quota{}})
	benchmarkHeap(b, "nested", newAccount(10))
	benchmarkHeap(b, "JSON", decodedJSON(10))
}
