//go:build linux || darwin

package ember_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A stopped process runs no timer, so the first read afterwards must find out by itself how much time has passed.
func TestNoExpiredValueIsServedAfterSIGSTOP(t *testing.T) {
	const ttl = 200 * time.Millisecond
	c := open[string, int](t, ember.WithHz(1))
	mustSet(t, c, "ttl", 1, ember.TTL(ttl))
	mustSet(t, c, "at", 1, ember.ExpireAt(time.Now().Add(ttl)))
	deadline := time.Now().Add(ttl)
	stopper := exec.Command("sh", "-c", fmt.Sprintf("kill -STOP %d; sleep 0.4; kill -CONT %[1]d", os.Getpid()))
	require.NoError(t, stopper.Start())
	defer func() { require.NoError(t, stopper.Wait()) }()
	for expired := false; !expired; {
		expired = time.Now().After(deadline)
		require.False(t, (second(c.Get("ttl")) || second(c.Get("at"))) && expired)
	}
}
