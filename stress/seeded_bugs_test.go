package stress

// TestSeededBugs shows that TestLinearizable can fail. It builds the cache once from changed copies of
// its files, with go test -overlay. The copies hold every bug, and an environment variable turns one on.
//
// Some races are a few instructions wide, so in that build any statement may first let other
// goroutines run. The control has the same yields and no bug, and must pass.

import (
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var seedBugs = flag.Bool("bugs", false, "run TestSeededBugs, which builds the cache again")

// A bug replaces the one occurrence of right in a file with wrong, in which BUG stands for whether it is turned on.
type bug struct {
	name, scenario     string
	file, right, wrong string
}

var bugs = []bug{
	{
		"migration clears a chain before it publishes its entries", "plain", "internal/table/table.go",
		"steps--", "steps--; if BUG { b.empty() }",
	},
	{
		"migration leaves the slots of overflow buckets filled", "plain", "internal/table/bucket.go",
		"link := b; link != nil", "link := b; link != nil && (!BUG || link == b)",
	},
	{
		"insert publishes an entry before its value", "plain", "store.go",
		"t.Add(placed, deadline)",
		"if word := (*int64)(placed.ValueAddress()); BUG { value := *word; *word = 0; t.Add(placed, deadline); *word = value } else { t.Add(placed, deadline) }",
	},
	{
		"an overwrite empties the slot first", "entry-limit", "internal/table/bucket.go",
		"p.bucket.slots[p.slot].Store(e)\n", "if BUG { p.bucket.slots[p.slot].Store(nil) }; p.bucket.slots[p.slot].Store(e)\n",
	},
	{
		"a reader skips the second table", "byte-limit", "internal/table/table.go",
		"t.next.Load() == nil", "(BUG || t.next.Load() == nil)",
	},
	{
		"an insert does not look again under the lock", "plain", "store.go",
		"current == nil || !w.at.Holds(", "current == nil && !BUG || current != nil && !w.at.Holds(",
	},
	{
		"Compute overlooks a value replaced in place", "plain", "overwrite.go",
		"c.layout.Word(e) == v.word", "BUG || c.layout.Word(e) == v.word",
	},
	{
		"a value is replaced in an entry that has left", "plain", "overwrite.go",
		"!at.Holds(e, t)", "t == nil || !BUG && !at.Holds(e, t)",
	},
	{
		"an update overlooks a deadline that was moved in place", "extending", "store.go",
		"current.Lifetime().Limit == w.oldLimit", "BUG || current.Lifetime().Limit == w.oldLimit",
	},
	{
		"an entry that is overwritten off the heap keeps its serial number", "offheap-real-clock", "overwrite.go",
		"c.stamp(s, e, e)", "if !BUG { c.stamp(s, e, e) }",
	},
	{
		"a write overwrites whatever it finds", "plain", "store.go",
		"result := c.recheck(w, current)",
		"if BUG && current != nil && w.old != nil { w.stored, w.old, w.requires = current, current, anything }; result := c.recheck(w, current)",
	},
	{
		"a late use revives a key that was seen to expire", "passive-expiry", "internal/entry/times.go",
		"atomic.CompareAndSwapInt64(e.word(deadlineWord), steady,", "BUG || atomic.CompareAndSwapInt64(e.word(deadlineWord), steady,",
	},
	{
		"a late update revives a key that was seen to expire", "passive-expiry", "store.go",
		"c.causeOr(current, unreported, w.op.now) != unreported", "!BUG && c.causeOr(current, unreported, w.op.now) != unreported",
	},
	{
		"a load outlives a deletion", "plain", "remove.go",
		"if done {", "if done && !BUG {",
	},
	{
		"a reader asks whether tags are being deleted after it has found its entry", "deleting", "cache.go",
		"bound, deletingTags)", "bound, !BUG && deletingTags || BUG && c.core.tags.Deleting())",
	},
	{
		"a write trusts a place in a table that was cleared away", "clearing", "internal/table/bucket.go",
		"p.table.BelongsTo(t)", "(BUG && t != nil && p.table != nil || p.table.BelongsTo(t))",
	},
	{
		"a refused write leaves the old value", "plain", "store.go",
		"!w.evictsIfRefused", "BUG || !w.evictsIfRefused",
	},
	{
		"Take frees a chunk before it has copied the value", "offheap-plain", "offheap.go",
		"copied, data := c.copyStored(e, nil), offheap.AppendValue(nil, e)\n\tc.freeStored(e)",
		"copied := c.copyStored(e, nil); if BUG { c.freeStored(e) }; data := offheap.AppendValue(nil, e)\n\tif !BUG { c.freeStored(e) }",
	},
	{
		"a chunk can be freed while a reader copies it", "offheap-plain", "offheap.go",
		"if offheap.Pin(e) {", "if BUG { s.mu.Unlock(); return offheap.AppendValue(dst, e) }; if offheap.Pin(e) {",
	},
	{
		"compaction moves an entry and does not publish it", "offheap-plain", "offheap.go",
		"at.Move(relocate(e))", "if moved := relocate(e); !BUG { at.Move(moved) }",
	},
}

// yielding lists the directories of the packages that get yields and bugs.
var yielding = []string{".", "internal/entry", "internal/table", "internal/offheap"}

// In the same build pages off the heap are tiny, so that a few dozen keys keep compaction busy.
const pagesFile, realPages, tinyPages = "internal/offheap/pages.go", "pageBytes = 32 << 10", "pageBytes = 1 << 10"

const (
	bugVariable = "EMBER_SEEDED_BUG"

	addedSource = `package %s

import (
	"math/rand/v2"
	"os"
	"runtime"
)

var seededBug = os.Getenv(%q)

func maybeYield() {
	if n := rand.Uint32(); n%%64 == 0 {
		for range 1 << (n >> 30) {
			runtime.Gosched()
		}
	}
}
`
)

// memoryCrash matches the end of a run in which freed memory was used before Porcupine could look at the history.
var memoryCrash = regexp.MustCompile(`(?m)^(panic: runtime error|unexpected fault address).*`)

func TestSeededBugs(t *testing.T) {
	if !*seedBugs {
		t.Skip("pass -bugs to run it")
	}
	binary := buildWithBugs(t)
	t.Run("control", func(t *testing.T) {
		output, err := exec.CommandContext(t.Context(), binary, "-test.run=^TestLinearizable$", fmt.Sprint("-rounds=", *rounds)).CombinedOutput()
		require.NoError(t, err, string(output))
	})
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			output := runWithBug(t, binary, b)
			if crash := memoryCrash.Find(output); crash != nil && b.offHeap() {
				t.Logf("caught: %s", crash)
				return
			}
			_, verdict, caught := strings.Cut(string(output), notLinearizable)
			require.True(t, caught, "Porcupine did not catch the bug:\n%s", output)
			t.Log("caught" + strings.Split(verdict, ";")[0])
		})
	}
}

func (b bug) offHeap() bool { return strings.HasPrefix(b.scenario, "offheap") }

// runWithBug returns the output of b's scenario. The use of freed memory may also make that hang, which proves nothing, so it is then run again.
func runWithBug(t *testing.T, binary string, b bug) (output []byte) {
	attempts := 1
	if b.offHeap() {
		attempts = 6
	}
	timeout := fmt.Sprint("-test.timeout=", 2*time.Minute/time.Duration(attempts))
	for range attempts {
		command := exec.CommandContext(t.Context(), binary, "-test.run=^TestLinearizable$/^"+b.scenario, timeout, "-rounds=2000")
		command.Env = append(os.Environ(), bugVariable+"="+b.name, "TMPDIR="+t.TempDir()) // nobody needs the drawing of an expected failure
		output, _ = command.CombinedOutput()
		if !strings.Contains(string(output), "panic: test timed out") {
			break
		}
	}
	return output
}

func TestSeededBugsStillApply(t *testing.T) {
	for _, b := range bugs {
		source, err := os.ReadFile(filepath.Join("..", b.file))
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), b.right), "update the bug %q: %s must contain %q once", b.name, b.file, b.right)
	}
}

// buildWithBugs compiles this package's tests against a cache with yields and bugs, and returns the program's path.
func buildWithBugs(t *testing.T) string {
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	dir, replacements := t.TempDir(), map[string]string{}
	write := func(name, content string) string {
		path := filepath.Join(dir, strings.ReplaceAll(name, "/", "_"))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for name, source := range changedSources(t) {
		replacements[filepath.Join(root, name)] = write(name, source)
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replacements})
	require.NoError(t, err)
	binary := filepath.Join(dir, "bugs.exe")
	output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", binary, "-vet=off", "-overlay", write("overlay.json", string(overlay))).CombinedOutput()
	require.NoError(t, err, string(output))
	return binary
}

// changedSources returns the files of the yielding packages, by their paths from the root.
func changedSources(t *testing.T) map[string]string {
	sources := map[string]string{}
	for _, dir := range yielding {
		pkg, err := build.ImportDir(filepath.Join("..", dir), 0)
		require.NoError(t, err)
		for _, name := range pkg.GoFiles {
			content, err := os.ReadFile(filepath.Join(pkg.Dir, name))
			require.NoError(t, err)
			file, source := path.Join(dir, name), string(content)
			for _, b := range bugs {
				if b.file == file {
					source = strings.Replace(source, b.right, strings.ReplaceAll(b.wrong, "BUG", fmt.Sprintf("(seededBug == %q)", b.name)), 1)
				}
			}
			if file == pagesFile {
				require.Contains(t, source, realPages)
				source = strings.Replace(source, realPages, tinyPages, 1)
			}
			sources[file] = withYields(t, source)
		}
		sources[path.Join(dir, "seeded_bugs.go")] = fmt.Sprintf(addedSource, pkg.Name, bugVariable)
	}
	return sources
}

// withYields puts a call of maybeYield before each statement, and keeps the line numbers.
func withYields(t *testing.T, source string) string {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, parser.SkipObjectResolution)
	require.NoError(t, err)
	var offsets []int
	for node := range ast.Preorder(file) {
		var statements []ast.Stmt
		switch node := node.(type) {
		case *ast.BlockStmt:
			statements = node.List
		case *ast.CaseClause:
			statements = node.Body
		}
		for _, statement := range statements {
			switch statement.(type) {
			case *ast.CaseClause, *ast.CommClause:
			default:
				offsets = append(offsets, files.Position(statement.Pos()).Offset)
			}
		}
	}
	slices.Sort(offsets)
	for _, offset := range slices.Backward(offsets) {
		source = source[:offset] + "maybeYield(); " + source[offset:]
	}
	return source
}
