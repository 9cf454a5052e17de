package ember

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// ParseSize reads a number of bytes such as "64mb", "64 MiB" or "1.5GB", in any letter case.
// Units are as in redis.conf: kb, mb, gb and tb are powers of 1024, as are KiB, Ki and their kin,
// while k, m, g and t alone are powers of 1000. A fraction of a byte is dropped.
func ParseSize(text string) (int64, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	unit := strings.TrimLeft(lower, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(lower, unit), 64)
	factor := bytesPer(strings.TrimSpace(unit))
	switch size := number * factor; {
	case err != nil || factor == 0:
		return 0, fmt.Errorf("ember: %q is not a size; write a number and a unit, as in 64mb or 1.5 GiB", text)
	case size >= 1<<50:
		return 0, fmt.Errorf("ember: size %q is too large; the limit is 1024 TiB", text)
	case size > 0 && size < 1:
		return 0, fmt.Errorf("ember: size %q is less than a byte; add a unit, as in 0.5gb", text)
	default:
		return int64(math.Nextafter(size, math.Inf(1))), nil // a product may fall just short of a whole number
	}
}

// bytesPer returns 0 for an unknown unit.
func bytesPer(unit string) float64 {
	if unit == "" || unit == "b" {
		return 1
	}
	power := float64(strings.IndexByte("kmgt", unit[0]) + 1)
	switch {
	case power > 0 && len(unit) == 1:
		return math.Pow(1000, power)
	case power > 0 && slices.Contains([]string{"b", "i", "ib"}, unit[1:]):
		return math.Pow(1024, power)
	}
	return 0
}
