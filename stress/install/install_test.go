package install

// The check uses a clone of the checkout's HEAD, so it sees what is committed. Its go and git
// commands are configured through the environment, and have a module cache of their own. The user's
// commands need no network: other people's modules come from the real module cache, as a read-only proxy.

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

var install = flag.Bool("install", false, "run the checks, which build embersim, every contrib module and their dependencies")

const (
	rootModule   = "github.com/ember/ember"
	simulator    = rootModule + "/cmd/embersim"
	readmeOutput = "ada"
)

func cloneOrSkip(t *testing.T) (repo string) {
	if !*install {
		t.Skip("pass -install to run it")
	}
	repo = t.TempDir()
	run(t, "../..", nil, "git", "clone", "--quiet", ".", repo)
	run(t, repo, nil, "git", "checkout", "--quiet", "-B", "main") // go get needs a branch, and HEAD may be detached
	return repo
}

func TestGoDocChangesNoFile(t *testing.T) {
	repo := cloneOrSkip(t)
	inWorkspace := []string{"GOWORK=" + filepath.Join(repo, "go.work")}
	require.Contains(t, run(t, repo, inWorkspace, "go", "doc", "ember.New"), "func New[")
	require.Empty(t, run(t, repo, nil, "git", "status", "--porcelain"), "run stress/install/pin.sh and commit")
}

func TestInstall(t *testing.T) {
	repo := cloneOrSkip(t)
	modules := modulesOf(t, repo)
	program := firstProgram(t, repo)
	downloads := fileURL(filepath.Join(run(t, repo, nil, "go", "env", "GOMODCACHE"), "cache", "download"))

	sources := map[string][]string{
		"git": {
			"GOPROXY=" + downloads, "GONOPROXY=" + path.Dir(rootModule),
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url." + fileURL(repo) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + rootModule,
		},
		"zip": {"GOPROXY=" + fileURL(buildProxy(t, repo, modules)) + "," + downloads, "GONOPROXY=none"},
	}
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			env := append([]string{
				"GOMODCACHE=" + t.TempDir(), "GOENV=off", "GOSUMDB=off", "GOTOOLCHAIN=local",
				// -trimpath lets the build cache serve although the module cache is new. Unoptimised code builds faster.
				"GOFLAGS=-modcacherw -trimpath '-gcflags=all=-N -l -dwarf=false' -ldflags=-s",
				"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
			}, source...)
			for _, m := range modules {
				t.Run(path.Base(m.Module.Mod.Path), func(t *testing.T) {
					if m.Module.Mod.Path == simulator {
						installAndRun(t, env, run(t, repo, nil, "git", "rev-parse", "HEAD"))
					} else {
						getAndRun(t, env, m.Module.Mod.Path, program)
					}
				})
			}
		})
	}
}

// getAndRun runs program in a new module that gets and imports just one module.
func getAndRun(t *testing.T, env []string, modulePath, program string) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "main.go"), program)
	writeFile(t, filepath.Join(dir, "import.go"), fmt.Sprintf("package main\n\nimport _ %q\n", modulePath))
	run(t, dir, env, "go", "mod", "init", "example.com/user")
	run(t, dir, env, "go", "get", modulePath)
	require.Equal(t, readmeOutput, run(t, dir, env, "go", "run", "."))
}

// installAndRun installs embersim by version, outside any module, and replays a log with it.
func installAndRun(t *testing.T, env []string, commit string) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "keys.txt"), "a\nb\na\n")
	run(t, dir, append([]string{"GOBIN=" + dir}, env...), "go", "install", simulator+"@"+commit)
	require.Contains(t, run(t, dir, nil, filepath.Join(dir, "embersim"), "-csv", "keys.txt"), "adaptive,1000,entries,3,1,")
}

// modulesOf returns the modules that are meant for users, and downloads what they require.
func modulesOf(t *testing.T, repo string) (modules []*modfile.File) {
	contrib, err := filepath.Glob(filepath.Join(repo, "contrib", "*", "go.mod"))
	require.NoError(t, err)
	require.NotEmpty(t, contrib)
	for _, file := range append(contrib, filepath.Join(repo, "go.mod"), filepath.Join(repo, "cmd", "embersim", "go.mod")) {
		m, err := modfile.Parse(file, []byte(readFile(t, file)), nil)
		require.NoError(t, err)
		require.NotEqual(t, "v0.0.0", requiredRoot(m), "%s requires a version of ember that does not exist; run stress/install/pin.sh and commit", m.Module.Mod.Path)
		if m.Module.Mod.Path == simulator { // it has no replace line, and the change is not committed
			run(t, filepath.Dir(file), nil, "go", "mod", "edit", "-replace", rootModule+"="+repo)
		}
		run(t, filepath.Dir(file), nil, "go", "mod", "download")
		modules = append(modules, m)
	}
	return modules
}

// requiredRoot returns the version of ember that m requires, or "".
func requiredRoot(m *modfile.File) string {
	for _, required := range m.Require {
		if required.Mod.Path == rootModule {
			return required.Mod.Version
		}
	}
	return ""
}

func firstProgram(t *testing.T, repo string) string {
	_, rest, found := strings.Cut(readFile(t, filepath.Join(repo, "README.md")), "```go\n")
	require.True(t, found, "README.md has no Go program")
	program, _, _ := strings.Cut(rest, "```")
	return program
}

// buildProxy returns a directory that serves each module at HEAD, and the versions of ember that they require.
func buildProxy(t *testing.T, repo string, modules []*modfile.File) string {
	proxy := t.TempDir()
	for _, m := range modules {
		modulePath := m.Module.Mod.Path
		writeFile(t, filepath.Join(proxy, modulePath, "@latest"), publish(t, proxy, repo, modulePath, "HEAD"))
		writeFile(t, filepath.Join(proxy, modulePath, "@v", "list"), "") // of tagged versions
		if version := requiredRoot(m); version != "" {
			revision, err := module.PseudoVersionRev(version)
			require.NoError(t, err)
			publish(t, proxy, repo, rootModule, revision)
		}
	}
	return proxy
}

// publish adds a module to proxy as it is at a revision, and returns the description of that version.
func publish(t *testing.T, proxy, repo, modulePath, revision string) string {
	hash, seconds, _ := strings.Cut(run(t, repo, nil, "git", "log", "-1", "--format=%H %ct", revision, "--"), " ")
	unix, err := strconv.ParseInt(seconds, 10, 64)
	require.NoError(t, err)
	version := module.Version{Path: modulePath, Version: module.PseudoVersion("v0", "", time.Unix(unix, 0), hash[:12])}
	subdir := strings.TrimPrefix(strings.TrimPrefix(modulePath, rootModule), "/")

	var archive strings.Builder
	require.NoError(t, zip.CreateFromVCS(&archive, version, repo, hash, subdir))
	info, err := json.Marshal(struct{ Version string }{version.Version})
	require.NoError(t, err)
	base := filepath.Join(proxy, modulePath, "@v", version.Version)
	writeFile(t, base+".zip", archive.String())
	writeFile(t, base+".info", string(info))
	writeFile(t, filepath.Join(filepath.Dir(base), hash+".info"), string(info))
	writeFile(t, base+".mod", run(t, repo, nil, "git", "show", hash+":"+path.Join(subdir, "go.mod"))+"\n")
	return string(info)
}

// run returns what a command prints, trimmed.
func run(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir, command.Stderr = dir, &complaints
	command.Env = append(append(command.Environ(), "GOWORK=off"), env...)
	output, err := command.Output()
	require.NoError(t, err, "%v\n%s", command, &complaints)
	return strings.TrimSpace(string(output))
}

func fileURL(dir string) string { return "file://" + filepath.ToSlash(dir) }

func readFile(t *testing.T, name string) string {
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(content)
}

func writeFile(t *testing.T, name, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
}
