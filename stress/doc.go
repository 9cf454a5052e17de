// Package stress holds the tests that use the cache from many goroutines, through its public API
// alone. See docs/testing.md.
package stress
