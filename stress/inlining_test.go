package stress

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Generic methods are compiled in the user's package, where a helper can silently stop being inlined.
// This test builds such a package, and lists the calls that are left in the hottest methods.
func TestHotPathsCallOnlyWhatTheyMust(t *testing.T) {
	program := filepath.Join(t.TempDir(), "user")
	goTool := func(args ...string) string {
		command := exec.CommandContext(t.Context(), "go", args...)
		command.Env = append(os.Environ(), "GOFLAGS=", "GOOS=linux", "GOARCH=amd64") // without the race detector's calls
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	goTool("build", "-o", program, "./testdata/user")
	call := regexp.MustCompile(`CALL github.com/\S*\.(\w+)\(SB\)`)
	for method, allowed := range map[string]string{
		"get": "Bound countAbsence countMiss find forecastLookup getOffHeap hashSlow text touch useIfLive useIfSurelyLive",
		"Set": "find hashSlow overwrite put setOffHeap text",
	} {
		called := map[string]bool{}
		for _, match := range call.FindAllStringSubmatch(goTool("tool", "objdump", "-s", `ember\.\(\*Cache\[go.shape.*\]\)\.`+method+"$", program), -1) {
			called[match[1]] = true
		}
		require.NotEmpty(t, called, method)
		assert.Subset(t, strings.Fields(allowed), slices.Sorted(maps.Keys(called)), method)
	}
}
