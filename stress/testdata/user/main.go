// User calls a cache from outside its package.
package main

import "github.com/ember/ember"

func use[K comparable, V any](key K, value V) {
	c, _ := ember.New[K, V]()
	_ = c.Set(key, value)
	c.Get(key)
}

func main() {
	use(1, 1)
	use("key", new(int))
}
