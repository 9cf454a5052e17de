// Package near declares a near cache's figures apart from the near cache,
// so that emberprom and emberotel can export them without depending on a Redis client.
package near

// Stats describes a near cache. Counts run from its creation.
type Stats struct {
	Tracking  bool   // local copies of all keys can be served
	Entries   int    // local copies
	UsedBytes int64  // what they count against MaxMemory
	MaxMemory int64  // their budget
	Evicted   uint64 // local copies evicted to make room

	LocalHits      uint64 // reads that found a local copy; counted only under ember.WithStats
	ServerReads    uint64 // keys read from the server
	ServerFailures uint64 // exchanges with the server that it refused or did not answer
	TypeMismatches uint64 // values met that were written for another layout of their type

	Loads         uint64 // keys given to loaders
	AwaitedLoads  uint64 // keys for which a caller waited for another process's load
	UnstoredLoads uint64 // loaded values that a write overtook or the server did not take

	Invalidations    uint64 // changes announced by the server
	TrackingFailures uint64 // times that a tracking connection ended or could not be made
}
