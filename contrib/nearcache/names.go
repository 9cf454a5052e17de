package nearcache

// A namespace is split into partitions: one on a single server, clusterPartitions in a cluster.
// Every name on the server is a kind, a scope and a suffix, as in "ember:{users:0}alice". The scope is
// a cluster hash tag, so a value shares its slot with its tag sets and receipts, and one script can change them all.
//
// Names cannot collide: the escaped namespace has no colon or brace, so the first closing brace
// ends the scope, and the suffix is free to hold any bytes.

import (
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
)

// clusterPartitions is part of the stored format. More would spread keys over more
// nodes, but DeleteTag and each heartbeat send one command a partition.
const clusterPartitions = 64

// The scripts name the other kinds.
const (
	valueKind   = "ember:"
	noticeKind  = "ember-notice:" // touched to announce that a tag was deleted
	guardKind   = "ember-guard:"  // never exists
	backlogKind = "ember-sweeps:" // lists unfinished sweeps
)

// A partition is the part of a namespace that lives in one slot.
type partition struct {
	scope string
	guard string
	coverage
}

// A place is where a key lives on the server.
type place struct {
	*partition
	name string
}

func (at place) where() place { return at }

type namespace struct {
	stem string // how every scope starts
}

func newNamespace(name string) namespace { return namespace{stem: "{" + url.QueryEscape(name) + ":"} }

// A layout is the partitions of a namespace.
type layout []*partition

func (n namespace) split(partitions int) (l layout) {
	for i := range partitions {
		scope := n.stem + strconv.Itoa(i) + "}"
		l = append(l, &partition{scope: scope, guard: guardKind + scope})
	}
	return l
}

func (l layout) place(key []byte) place {
	p := l[crc32.ChecksumIEEE(key)%uint32(len(l))]
	return place{p, valueKind + p.scope + string(key)}
}

func (p *partition) notice(tag string) place { return place{p, noticeKind + p.scope + tag} }

// suffix returns the key or tag in name, if name is of that kind and in this namespace.
func (n namespace) suffix(kind, name string) (string, bool) {
	rest, ok := strings.CutPrefix(name, kind+n.stem)
	if !ok {
		return "", false
	}
	_, suffix, ok := strings.Cut(rest, "}")
	return suffix, ok
}
