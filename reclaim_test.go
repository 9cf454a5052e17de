package ember_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// Each Configure call works off a lowered limit, and so does the background.
func TestCallsThatWorkOffOneLimitEvictNoMoreThanItNeeds(t *testing.T) {
	const full, lowered = 300, 200
	c := open[string, int](t, ember.WithEvictionTenacity(100))
	for range 300 {
		require.NoError(t, c.Configure(ember.WithMaxEntries(full)))
		setRange(t, c, 0, full)
		together(4, func(int) { assert.NoError(t, c.Configure(ember.WithMaxEntries(lowered))) })
		require.Equal(t, lowered, c.Len())
	}
}
