package sizeof

import "testing"

func benchmarkHeap[T any](b *testing.B, name string, v T) {
	sizer := For[T]()
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, err := sizer.Heap(&v); err != nil {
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
	benchmarkHeap(b, "string", text(24))
	benchmarkHeap(b, "bytes", make([]byte, 100))
	benchmarkHeap(b, "flat pointer", &quota{})
	benchmarkHeap(b, "record", &record{text(12), text(30), make([]byte, 200), &quota{}})
	benchmarkHeap(b, "nested", newAccount(10))
	benchmarkHeap(b, "JSON", decodedJSON(10))
}
