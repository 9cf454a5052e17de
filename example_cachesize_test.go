package ember_test

import (
	"fmt"
	"sync"

	"github.com/ember/ember"
)

// A cart states its own size, so the cache does not look into it.
type cart struct {
	mu       sync.Mutex
	products []int64
}

func (c *cart) CacheSize() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return 8 * int64(cap(c.products))
}

func ExampleWithMaxMemory_cacheSize() {
	carts, _ := ember.New[string, *cart](ember.WithMaxMemory(1 << 20))
	defer carts.Close()

	fmt.Println(carts.Set("ada", &cart{products: make([]int64, 1024)}))
	info, _ := carts.Inspect("ada")
	fmt.Println(info.Size>>10, "KiB")
	// Output:
	// <nil>
	// 8 KiB
}
