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

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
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
func (c *Cache[K, V]) Restore(r io.Reader) error { return c.core.restore(r) }

func (c *core) restore(r io.Reader) error {
	s, err := c.newRestorer()
	if err != nil {
		return err
	}
	if err := s.open(r); err != nil {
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
// damaged one adds nothing. If there is no file, the error matches [io/fs.ErrNotExist], unless the cache's
// types could not be saved either: that is reported first, so that it does not wait until shutdown.
func (c *Cache[K, V]) RestoreFile(path string) error { return c.core.restoreFile(path) }

func (c *core) restoreFile(path string) error {
	s, err := c.newRestorer()
	if err != nil {
		return wrap(path, err)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := s.open(f); err != nil {
		return wrap(path, err)
	}
	if err := s.in.Verify(); err != nil {
		return wrap(path, err)
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return wrap(path, c.restore(f))
}

type restorer struct {
	cache   *core
	cfg     *config
	in      *snapfile.Reader
	codec   *entryCodec
	savedAt int64 // by the cache's clock
	now     int64 // as the restore began
	lost    int   // records without room that the policy could not have evicted

	byCount, byBytes *triage.Sieve // nil for a limit that the whole snapshot fits
	bytesBefore      int64
	weightAdded      float64
	waitlist         []snapfile.Record
	waitlistHeld     int
}

func (c *core) newRestorer() (s *restorer, err error) {
	s = &restorer{cache: c, cfg: c.config.Load(), bytesBefore: c.budget.Bytes()}
	s.codec, err = c.openCodec(s.cfg)
	return s, err
}

// open reads the snapshot's header, and checks that it is for this kind of cache.
func (s *restorer) open(r io.Reader) (err error) {
	if s.in, err = snapfile.NewReader(r); err != nil {
		return err
	}
	c, header := s.cache, &s.in.Header
	if header.Schema != s.cfg.schema {
		return fmt.Errorf("%w: its schema version is %d and the cache's is %d", ErrSnapshotMismatch, header.Schema, s.cfg.schema)
	}
	if err := errors.Join(sameType("keys", header.Key, s.codec.key), sameType("values", header.Value, s.codec.value)); err != nil {
		return err
	}
	// A wall clock that is behind the saver's must not lengthen lives.
	s.savedAt = c.clock.Moment().Reading(header.SavedAt)
	s.now = c.clock.Now()
	s.savedAt = min(s.savedAt, s.now)

	free := s.free()
	if s.cfg.maxEntries != budget.Unlimited && header.Entries > uint64(free.Entries) {
		s.byCount = triage.New(header.Entries)
	}
	// The same entries can take more bytes here, in tables that are emptier or still growing.
	if s.cfg.maxMemory != budget.Unlimited && (header.Bytes == 0 || header.Bytes > uint64(free.Bytes-free.Bytes/4)) {
		s.byBytes = triage.New(header.Entries)
	}
	return nil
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

func (s *restorer) free() budget.Room {
	b := s.cache.budget
	return budget.Room{Entries: max(b.Limit().Entries-b.Entries(), 0), Bytes: max(s.cache.idleBytes(), 0)}
}

func (s *restorer) rank(saved *snapfile.Record) uint8 {
	return s.cfg.policy.rank(usageIn(saved), clockReading(saved.Deadline, s.savedAt), s.now)
}

func usageIn(saved *snapfile.Record) usage {
	return usage{uses: saved.Uses, age: saved.Age, cost: saved.Cost}
}

func (s *restorer) consider(saved *snapfile.Record) error { return s.place(saved, false) }

// place adds saved to the cache if it belongs there. Its value is decoded last, since most of the work is there.
func (s *restorer) place(saved *snapfile.Record, waited bool) error {
	holder, err := s.codec.decodeKey(saved.Key)
	if err != nil {
		return fmt.Errorf("%w: a key does not decode: %w", ErrSnapshotCorrupt, err)
	}
	// A live value or a cached absence is newer than the snapshot.
	current, _ := s.cache.findKeyOf(holder)
	needed := clockReading(saved.Deadline, s.savedAt) > s.now && s.cache.live(current) == nil
	if !waited && !s.admits(saved, needed) || !needed {
		return nil
	}
	if err := s.codec.decodeValue(holder, saved.Value); err != nil {
		return fmt.Errorf("%w: a value does not decode: %w", ErrSnapshotCorrupt, err)
	}
	switch stored, err := s.add(holder, saved); {
	case stored:
		s.weightAdded += weightOf(saved)
	case !isAboutRoom(err):
		return err
	case s.rank(saved) == topRank:
		s.lost++
	}
	return nil
}

// add stores the key and value in holder, unless the key is present or has expired, and otherwise reports
// the value as Rejected. It evicts nothing: without room it returns ErrOutOfMemory.
func (s *restorer) add(holder *entry.Entry, saved *snapfile.Record) (bool, error) {
	c := s.cache
	w := write{
		requires: missing, optional: true, freeRoomOnly: true, gate: s,
		hasField: true, field: c.fieldOf(usageIn(saved), s.cfg),
		hasTimes: true, deadline: clockReading(saved.Deadline, s.savedAt), staleAt: clockReading(saved.RefreshAt, s.savedAt),
		options: writeOptions{
			expiry: exactLifetime, life: entry.Lifetime{Limit: clockReading(saved.Limit, s.savedAt), Idle: saved.Idle},
			stated: saved.Stated, size: saved.Size, tags: saved.Tags, cost: saved.Cost,
		},
	}
	if w.staleAt == clock.Never && s.cfg.refreshAfter > 0 {
		w.staleAt = s.now // the value may be of any age
	}
	stored, err := c.storeCopy(&w, holder)
	if stored {
		// At a write's pace a restore would end with many shards holding two tables, in room that entries could have had.
		c.hurryResize(holder.Hash())
	} else if c.listening {
		c.dispatch(c.rejection(holder, w.size))
	}
	return stored, err
}

// allows leaves out a key that is being loaded, since the load will bring something newer.
func (s *restorer) allows(sh *shard, e *entry.Entry) bool {
	f := s.cache.findFlight(sh, e.Hash(), s.cache.hasKeyOf(e))
	return f == nil || f.load == nil
}

func (s *restorer) published(*entry.Entry) {}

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

// admits puts saved through triage, and keeps it for later if it fails.
func (s *restorer) admits(saved *snapfile.Record, needed bool) bool {
	if s.byCount == nil && s.byBytes == nil {
		return true
	}
	var count, weight float64
	if needed {
		count, weight = 1, weightOf(saved)
	}
	rank, free := s.rank(saved), s.free()
	admitted := s.byCount == nil || s.byCount.Admit(rank, count, float64(free.Entries))
	if s.byBytes != nil {
		// What a unit of weight costs is learned from the budget, tables and concurrent writes included.
		used := max(s.cache.budget.Bytes()-s.bytesBefore, 1)
		admitted = s.byBytes.Admit(rank, weight, float64(free.Bytes)*(s.weightAdded+1)/float64(used)) && admitted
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
