package tags

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRecordSetsMemoryFollowsItsCount(t *testing.T) {
	var s recordSet
	records := make([]Record, 2000)
	for i := range records {
		records[i].name = strconv.Itoa(i)
		records[i].hash = hashOf(records[i].name)
		s.add(&records[i])
	}
	for i := range records {
		r := &records[i]
		require.Same(t, r, s.find(r.name, r.hash))
		s.remove(r)
		require.Nil(t, s.find(r.name, r.hash))
		require.LessOrEqual(t, cap(s.chains), 2*s.count)
	}
}
