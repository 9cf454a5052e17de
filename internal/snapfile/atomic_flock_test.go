//go:build unix && !aix && !solaris

package snapfile

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// On SMB a lock is mandatory, and a write through any other descriptor fails.
func TestTheDescriptorThatWritesHoldsTheLock(t *testing.T) {
	require.NoError(t, ReplaceFile(filepath.Join(t.TempDir(), "snap"), func(w io.Writer) error {
		writing := w.(*os.File)
		other, err := os.OpenFile(writing.Name(), os.O_RDWR, 0)
		require.NoError(t, err)
		defer other.Close()
		assert.False(t, tryLock(other), "the file is locked")
		assert.True(t, tryLock(writing), "only the holder can lock it again")
		return nil
	}))
}
