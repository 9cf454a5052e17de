// Package ember is an in-process cache with Redis's memory management: a hash table that resizes
// a little at a time, lazy and sampled expiry, a byte budget with sampled eviction, and lazy free.
//
//	c, err := ember.New[string, *Session](ember.WithMaxMemory(64<<20), ember.WithTTL(time.Hour))
//
// It makes five promises.
//
//  1. A write that returns nil is visible at once. One that returns an error changes nothing for its
//     key, except that a Set or Replace of a value that can never be stored evicts the old one.
//     Operations on one key are linearizable.
//  2. The budget is real and hard. [WithMaxMemory] counts the live heap of keys, values, entries,
//     tables and history, with no size function to write, and no write takes the cache over it.
//  3. A value that expired before a call began is never returned, unless under [WithCoarseClock].
//  4. No operation on a key pays for the whole cache. Growing, shrinking, mass expiry, a lowered
//     limit and freeing are all done in slices.
//  5. Every value that the cache owns is reported to [WithOnRemove] exactly once when it leaves.
//     Listeners, loaders and [Cache.Compute]'s function run outside all locks and may call the cache.
//
// Values are stored as they are, not copied, unless under [WithOffHeap]. One that is modified after
// its write keeps the size that it had then.
package ember
