// Package conformance holds tests that send the same commands to ember and to a real Redis, and
// compare the answers, on the heap and off it.
//
// Each test starts its own server on a Unix socket. EMBER_REDIS_SERVER names the program, which
// may be Redis 7.0 or later, or Valkey; the default is redis-server on the PATH. If there is none
// the tests are skipped, or fail if CI is set.
package conformance
