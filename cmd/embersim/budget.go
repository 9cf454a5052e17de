package main

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/ember/ember"
)

var byteUnits = []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}

// A budget is a cache's limit, in entries or in bytes.
type budget struct {
	limit   int64
	inBytes bool
}

// parseBudget reads a bare number as entries, and a number with a unit as bytes.
func parseBudget(text string) (budget, error) {
	if entries, err := strconv.ParseInt(text, 10, 64); err == nil {
		if entries < 1 || entries > math.MaxInt32 || text[0] == '0' {
			return budget{}, fmt.Errorf("%q is not an entry count from 1 to %d; commas separate budgets, so write 10000 and not 10,000", text, math.MaxInt32)
		}
		return budget{limit: entries}, nil
	}
	bytes, err := ember.ParseSize(text)
	if err != nil || bytes == 0 || !strings.ContainsFunc(text, unicode.IsLetter) {
		return budget{}, fmt.Errorf("%q is neither an entry count such as 5000 nor a size such as 64mb", text)
	}
	if !strings.ContainsAny(text, "bBiI") {
		return budget{}, fmt.Errorf("%q could be entries or bytes; write %d for entries, or a size such as 64mb", text, bytes)
	}
	return budget{limit: bytes, inBytes: true}, nil
}

// compareBudgets orders budgets from small to large, entry counts before sizes.
func compareBudgets(a, b budget) int {
	switch {
	case a.inBytes == b.inBytes:
		return cmp.Compare(a.limit, b.limit)
	case a.inBytes:
		return 1
	}
	return -1
}

func (b budget) unit() string {
	if b.inBytes {
		return "bytes"
	}
	return "entries"
}

func (b budget) option() ember.Option {
	if b.inBytes {
		return ember.WithMaxMemory(b.limit)
	}
	return ember.WithMaxEntries(int(b.limit))
}

func (b budget) String() string {
	if !b.inBytes {
		return humanize.Comma(b.limit)
	}
	// Not humanize.IBytes, whose two digits would give 10mb and 10.25mb the same label.
	power := (bits.Len64(uint64(b.limit)) - 1) / 10
	return humanize.FtoaWithDigits(math.Ldexp(float64(b.limit), -10*power), 2) + " " + byteUnits[power]
}
