//go:build unix

package main

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestALogoutReachesTheOtherInstance(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	var out strings.Builder
	require.NoError(t, run(ctx, os.Getenv("REDIS_ADDR"), &out))
	assert.Regexp(t, `(?s)serves alice 1000 times; reads from the server: \d\n.*ending 2 sessions.*session gone`, out.String())
}
