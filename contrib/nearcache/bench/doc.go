// Package bench compares the near cache with ember alone, go-redis alone and rueidis's client-side
// cache, on a server that it starts. It is a module of its own to keep rueidis out of users' builds.
//
//	go test -bench . -count 3
package bench
