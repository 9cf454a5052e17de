package ember_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ember/ember"
)

func TestParseSizeReadsUnits(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "0mb": 0, "512": 512, "512b": 512, "1k": 1000, "1kb": 1 << 10, "3M": 3e6, "2g": 2e9, "1t": 1e12,
		"64mb": 64 << 20, "64 MiB": 64 << 20, "64Mi": 64 << 20, " 64MB\n": 64 << 20, "1.5GB": 3 << 29, ".5kb": 512,
		"1023tb": 1023 << 40, "1.001k": 1001, "4.35m": 4_350_000, "1.1kb": 1126, "1125899906842623": 1<<50 - 1,
	} {
		got, err := ember.ParseSize(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestParseSizeKeepsDecimalFractionsExact(t *testing.T) {
	for n := int64(1000); n < 10_000; n++ {
		digits := strconv.FormatInt(n, 10)
		for unit, factor := range map[string]int64{"k": 1, "m": 1e3, "g": 1e6} {
			text := digits[:1] + "." + digits[1:] + unit
			if got, err := ember.ParseSize(text); err != nil || got != n*factor {
				t.Fatalf("ParseSize(%q) = %d, %v", text, got, err)
			}
		}
	}
}

func TestParseSizeQuotesWhatItRefuses(t *testing.T) {
	for _, text := range []string{
		"", "mb", ".", "-1", "-1mb", "1.2.3mb", "1,5gb", "1e3", "0x10", "NaN", "Inf", "64 m b", "64mbs", "1pb", "50%",
		"0.5", "1024tb", "99999999999999999999",
	} {
		_, err := ember.ParseSize(text)
		assert.ErrorContains(t, err, strconv.Quote(text))
	}
}
