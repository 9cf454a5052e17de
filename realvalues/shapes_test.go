package realvalues

import (
	"slices"
	"strings"
	"sync"
	"testing"
)

type product struct {
	Name  string
	Price [6]int64
}

func newProducts(i, n int) []product {
	products := make([]product, n)
	for j := range products {
		products[j].Name = words(i+j, 3)
	}
	return products
}

// These are shapes that applications build themselves.
func TestApplicationShapes(t *testing.T) {
	kinds{
		"rows with an index": func(*testing.T) kind {
			type table struct {
				byID map[int]*product
				rows []product
			}
			return kind{value: func(i int) any {
				v := &table{map[int]*product{}, newProducts(i, 30)}
				for j := range v.rows {
					v.byID[j] = &v.rows[j]
				}
				return v
			}}
		},
		"text with its lines": func(*testing.T) kind {
			return kind{value: func(i int) any {
				text := strings.Repeat(words(i, 12)+"\n", 20)
				return []any{text, strings.Split(text, "\n")}
			}}
		},
		"pages of one table": func(*testing.T) kind {
			// The names are literals, since each entry would pay for a short string that others share.
			all := slices.Repeat([]product{{Name: "product"}}, 2000)
			return kind{value: func(i int) any {
				first := i * 37 % 1000
				return newRecord(i, all[first:first+2])
			}}
		},
		"future": func(*testing.T) kind {
			type future struct {
				done   chan struct{}
				result *product
			}
			return kind{value: func(i int) any {
				f := &future{make(chan struct{}), &product{Name: words(i, 200)}}
				close(f.done)
				return newRecord(i, f)
			}}
		},
		"struct with a lock, by value": func(*testing.T) kind {
			type cart struct {
				sync.Mutex
				last   *product
				prices map[int]int
			}
			prices := make(map[int]int, 1000)
			for i := range 1000 {
				prices[i] = i
			}
			return kind{value: func(i int) any { return cart{last: &product{Name: words(i, 100)}, prices: prices} }}
		},
	}.run(t)
}
