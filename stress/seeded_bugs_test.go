package stress

// TestSeededBugs shows that TestLinearizable can fail. It builds the cache from changed copies of its
// files, with go test -overlay: once as a control, and once for each bug.
//
// Some races are a few instructions wide, so in every build any statement may first let other
// goroutines run. The control has the same yields, and must pass.

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var seedBugs = flag.Bool("bugs", false, "run TestSeededBugs, which builds the cache many times")

// A bug replaces the one occurrence of right in a file with wrong.
type bug struct {
	name, scenario     string
	file, right, wrong string
}

var bugs = []bug{
	{
		"migration clears a chain before it publishes its entries", "plain", "rehash.go",
		"\t\tsteps--\n", "\t\tsteps--\nb.empty()\n",
	},
	{
		"migration leaves the slots of overflow buckets filled", "plain", "bucket.go",
		"link != nil; link = link.next.Load()", "link != nil; link = nil",
	},
	{
		"insert publishes an entry before its value", "plain", "commit.go",
		"c.dict.add(c.dict.tableOf(s), e, timed)\n", "c.item(e).value = *new(V)\nc.dict.add(c.dict.tableOf(s), e, timed)\nc.item(e).value = w.value\n",
	},
	{
		"an overwrite empties the slot first", "entry-limit", "bucket.go",
		"p.bucket.slots[p.slot].Store(e)\n", "p.bucket.slots[p.slot].Store(nil)\np.bucket.slots[p.slot].Store(e)\n",
	},
	{
		"a reader skips the second table", "byte-limit", "read.go",
		"!t.endsAt(control)", "control&overflowed != 0",
	},
	{
		"the shortcut for Set inserts without looking again", "plain", "shortcut.go",
		"rival == nil", "rival == nil || true",
	},
	{
		"Compute overlooks a value replaced in place", "plain", "inplace.go",
		"c.word == notAWord || atomic", "true || atomic",
	},
	{
		"a value is replaced in an entry that has left", "plain", "inplace.go",
		" || at.entry() != e", "",
	},
	{
		"a commit overwrites whatever it finds", "plain", "store.go",
		"\treturn c.commit(w, stored, old, e, tags, o), nil\n",
		`if current := c.find(w.hash, w.key); current != nil && old != nil {
			stored, old, w.requires = current, current, anything
		}
		return c.commit(w, stored, old, e, tags, o), nil
		`,
	},
	{
		"a late use revives a key that was seen to expire", "passive-expiry", "deadline.go",
		"atomic.CompareAndSwapInt64(e.deadlineWord(), deadline, clock.Past)", "true",
	},
	{
		"a late update revives a key that was seen to expire", "passive-expiry", "commit.go",
		"old != nil && old.gone(o.now) || ", "",
	},
	{
		"a load outlives a deletion", "plain", "remove.go",
		"c.flightsOf(s).remove(key)\n", "",
	},
}

const yieldSource = `package ember

import (
	"math/rand/v2"
	"runtime"
)

func maybeYield() {
	if n := rand.Uint32(); n%64 == 0 {
		for range 1 << (n >> 30) {
			runtime.Gosched()
		}
	}
}
`

func TestSeededBugs(t *testing.T) {
	if !*seedBugs {
		t.Skip("pass -bugs to run it")
	}
	sources := readSources(t)
	t.Run("control", func(t *testing.T) {
		output, err := testWith(t, sources, bug{}, "-rounds=40")
		require.NoError(t, err, output)
	})
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			require.Equal(t, 1, strings.Count(sources[b.file], b.right),
				"this bug no longer applies: %s must contain %q once; update it in the list", b.file, b.right)
			output, _ := testWith(t, sources, b, "-rounds=2000")
			_, verdict, caught := strings.Cut(output, notLinearizable)
			require.True(t, caught, "Porcupine did not catch the bug:\n%s", output)
			t.Log("caught" + strings.Split(verdict, ";")[0])
		})
	}
}

// readSources returns the files of the root package by name.
func readSources(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../*.go")
	require.NoError(t, err)
	sources := map[string]string{}
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[filepath.Base(path)] = string(source)
		}
	}
	return sources
}

// testWith runs b's scenario on a cache with yields and b. The zero bug runs every scenario.
func testWith(t *testing.T, sources map[string]string, b bug, rounds string) (string, error) {
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	dir, replacements := t.TempDir(), map[string]string{}
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for name, source := range sources {
		if name == b.file {
			source = strings.Replace(source, b.right, b.wrong, 1)
		}
		replacements[filepath.Join(root, name)] = write(name, withYields(t, source))
	}
	replacements[filepath.Join(root, "maybe_yield.go")] = write("maybe_yield.go", yieldSource)
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replacements})
	require.NoError(t, err)

	command := exec.CommandContext(t.Context(), "go", "test", "-overlay", write("overlay.json", string(overlay)),
		"-vet=off", "-count=1", "-run", "^TestLinearizable$/^"+b.scenario, ".", rounds)
	if b.file != "" {
		command.Env = append(os.Environ(), "TMPDIR="+dir) // nobody needs the drawing of an expected failure
	}
	output, err := command.CombinedOutput()
	return string(output), err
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
