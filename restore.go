package ember

// Restoring snapshots. A restore takes free room only: an entry that is live has proved itself more
// recently than any in a file. When the room may not be enough, records are ranked as the policy
// would rank them, and internal/triage passes over the worse ones to leave room for the better.
//
// A restore's memory is one block, and up to waitlistBytes of records that were passed over. These
// get any room that is left at the end, since triage predicts and may be too careful.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/snapfile"
	"github.com/ember/ember/internal/triage"
)

// Why a snapshot cannot be restored. Test for them with [errors.Is].
var (
	// ErrSnapshotTruncated means that the snapshot stops before its end.
	ErrSnapshotTruncated = snapfile.ErrTruncated
	// ErrSnapshotCorrupt means that the input is damaged, or is not a snapshot.
	ErrSnapshotCorrupt = snapfile.ErrCorrupt
	// ErrSnapshotNewer means that a later version of ember wrote the snapshot, in a format that this one does not know.
	ErrSnapshotNewer = snapfile.ErrNewer
	// ErrSnapshotMismatch means that the snapshot has other key or value types, codecs or [WithSchemaVersion] than the cache.
	ErrSnapshotMismatch = errors.New("ember: the snapshot was saved by a different kind of cache")
)

const (
	waitlistBytes = 256 << 10
	// recordOverhead is roughly what an entry takes beyond its encoding.
	recordOverhead = 64
)

// Restore adds the entries of a snapshot that [Cache.Save] wrote, and reads r no further than its end.
// Deadlines are by the wall clock, so the time between the two calls counts, and expired entries
// are skipped. So are keys that are in the cache already.
//
// Restore evicts nothing. If there is not room for every entry, it prefers those that the policy
// would keep longest and drops the rest; if it must drop one that the policy could not have evicted,
// it restores what fits and returns [ErrOutOfMemory].
//
// Nothing is added before its checksum is verified. After an error, the entries added so far stay.
func (c *Cache[K, V]) Restore(r io.Reader) error {
	s, err := c.newRestorer(r)
	if err != nil {
		return err
	}
	if err := s.in.Each(s.consider); err != nil {
		return err
	}
	for i := range s.waitlist {
		if err := s.place(&s.waitlist[i], true); err != nil {
			return err
		}
	}
	if s.lost > 0 {
		return fmt.Errorf("%w (policy %v; %d entries of the snapshot were left out)", ErrOutOfMemory, s.cfg.policy, s.lost)
	}
	return nil
}

// RestoreFile is [Cache.Restore] from a file. It verifies the whole file first, so a truncated or
// damaged one adds nothing. If there is no file, the error matches [io/fs.ErrNotExist].
func (c *Cache[K, V]) RestoreFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	s, err := c.newRestorer(f)
	if err != nil {
		return inFile(path, err)
	}
	if err := s.in.Verify(); err != nil {
		return inFile(path, err)
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return inFile(path, c.Restore(f))
}

type restorer[K comparable, V any] struct {
	cache   *Cache[K, V]
	cfg     *config
	in      *snapfile.Reader
	keys    snapshotCodec[K]
	values  snapshotCodec[V]
	savedAt int64        // by the cache's clock
	now     int64        // as the restore began
	record  record[K, V] // reused
	lost    int          // records without room that the policy could not have evicted

	byCount, byBytes *triage.Sieve // nil for a limit that the whole snapshot fits
	bytesBefore      int64
	weightAdded      float64
	waitlist         []snapfile.Record
	waitlistHeld     int
}

func (c *Cache[K, V]) newRestorer(r io.Reader) (*restorer[K, V], error) {
	s := &restorer[K, V]{cache: c, cfg: c.config.Load(), bytesBefore: c.budget.bytes.Load()}
	var err error
	if s.keys, s.values, err = snapshotCodecs[K, V](s.cfg); err != nil {
		return nil, err
	}
	if s.in, err = snapfile.NewReader(r); err != nil {
		return nil, err
	}
	header := &s.in.Header
	if header.Schema != s.cfg.schema {
		return nil, fmt.Errorf("%w: its schema version is %d and the cache's is %d", ErrSnapshotMismatch, header.Schema, s.cfg.schema)
	}
	if err := errors.Join(sameType("keys", header.Key, s.keys.Type), sameType("values", header.Value, s.values.Type)); err != nil {
		return nil, err
	}
	// A wall clock that is behind the saver's must not lengthen lives.
	s.savedAt = c.clock.Moment().Reading(header.SavedAt)
	s.now = c.clock.Now()
	s.savedAt = min(s.savedAt, s.now)

	free := s.free()
	if s.cfg.maxEntries != unlimited && header.Entries > uint64(free.entries) {
		s.byCount = triage.New(header.Entries)
	}
	// The same entries can take more bytes here, in tables that are emptier or still growing.
	if s.cfg.maxMemory != unlimited && (header.Bytes == 0 || header.Bytes > uint64(free.bytes-free.bytes/4)) {
		s.byBytes = triage.New(header.Entries)
	}
	return s, nil
}

func sameType(what string, saved, wanted snapfile.Type) error {
	switch {
	case saved.Fingerprint == wanted.Fingerprint:
		return nil
	case saved.Name == wanted.Name:
		return fmt.Errorf("%w: the definition of %s, the type of its %s, has changed", ErrSnapshotMismatch, wanted.Name, what)
	}
	return fmt.Errorf("%w: its %s are %.200q and the cache's are %q", ErrSnapshotMismatch, what, saved.Name, wanted.Name)
}

func (s *restorer[K, V]) free() room {
	b := &s.cache.budget
	return room{max(s.cfg.maxEntries-b.entries.Load(), 0), max(s.cfg.maxMemory-b.bytes.Load(), 0)}
}

func (s *restorer[K, V]) consider(saved *snapfile.Record) error { return s.place(saved, false) }

// place adds saved to the cache if it belongs there. Its value is decoded last, since most of the work is there.
func (s *restorer[K, V]) place(saved *snapfile.Record, waited bool) error {
	c, r := s.cache, s.translate(saved)
	var err error
	if r.key, err = s.keys.decode(saved.Key); err != nil {
		return fmt.Errorf("%w: a key does not decode: %w", ErrSnapshotCorrupt, err)
	}
	hash := c.hasher.Hash(r.key)
	needed := r.deadline > s.now && !c.knows(hash, r.key)
	if !waited && !s.admits(saved, needed) || !needed {
		return nil
	}
	if r.value, err = s.values.decode(saved.Value); err != nil {
		return fmt.Errorf("%w: a value does not decode: %w", ErrSnapshotCorrupt, err)
	}
	switch stored, err := c.addRecord(hash, r); {
	case stored:
		s.weightAdded += weightOf(saved)
	case isAboutRoom(err):
		if r.rank(s.cfg.policy, s.now) == topRank {
			s.lost++
		}
	case errors.Is(err, ErrInvalidKey):
		return fmt.Errorf("%w: %w", ErrSnapshotCorrupt, err)
	default:
		return err
	}
	return nil
}

// translate fills s.record with all but the key and value.
func (s *restorer[K, V]) translate(saved *snapfile.Record) *record[K, V] {
	r := &s.record
	r.deadline, r.life = clockReading(saved.Deadline, s.savedAt), lifetime{limit: clockReading(saved.Limit, s.savedAt), idle: saved.Idle}
	r.stated, r.size, r.tags, r.standing = saved.Stated, saved.Size, saved.Tags, standing{saved.Uses, saved.Age}
	switch r.refreshAt = clockReading(saved.RefreshAt, s.savedAt); {
	case s.cfg.refreshAfter == 0:
		r.refreshAt = clock.Never
	case r.refreshAt == clock.Never:
		r.refreshAt = s.now // the value may be of any age
	}
	return r
}

// footprint is roughly the memory that saved takes.
func footprint(saved *snapfile.Record) int {
	n := recordOverhead + len(saved.Key) + len(saved.Value)
	for _, tag := range saved.Tags {
		n += recordOverhead + len(tag)
	}
	return n
}

// weightOf is in proportion, more or less, to what saved would take of the budget.
func weightOf(saved *snapfile.Record) float64 { return float64(footprint(saved)) + float64(saved.Size) }

// admits puts saved, which is s.record, through triage, and keeps it for later if it fails.
func (s *restorer[K, V]) admits(saved *snapfile.Record, needed bool) bool {
	if s.byCount == nil && s.byBytes == nil {
		return true
	}
	var count, weight float64
	if needed {
		count, weight = 1, weightOf(saved)
	}
	rank, free := s.record.rank(s.cfg.policy, s.now), s.free()
	admitted := s.byCount == nil || s.byCount.Admit(rank, count, float64(free.entries))
	if s.byBytes != nil {
		// What a unit of weight costs is learned from the budget, tables and concurrent writes included.
		used := max(s.cfg.maxMemory-free.bytes-s.bytesBefore, 1)
		admitted = s.byBytes.Admit(rank, weight, float64(free.bytes)*(s.weightAdded+1)/float64(used)) && admitted
	}
	if admitted || rank == topRank {
		return true
	}
	if held := s.waitlistHeld + footprint(saved); needed && held <= waitlistBytes {
		kept := *saved
		kept.Key, kept.Value = bytes.Clone(saved.Key), bytes.Clone(saved.Value)
		s.waitlist, s.waitlistHeld = append(s.waitlist, kept), held
	}
	return false
}
