package nearcache

import (
	"crypto/fips140"
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// A script's first line tells a full server or a replica whether to refuse it, which it then does before any effect.
const (
	reads = "#!lua flags=no-writes\n"
	grows = "#!lua\n"
	frees = "#!lua flags=allow-oom\n"
	// Without that line a script always starts, and can see why a write is refused.
	probes = ""
)

// lua/prelude.lua describes what these keep on the server.
var (
	readScript      = newScript(probes, "read")
	claimScript     = newScript(grows, "claim")
	renewScript     = newScript(frees, "renew")
	heldScript      = newScript(reads, "held")
	fillScript      = newScript(grows, "fill")
	releaseScript   = newScript(frees, "release")
	setScript       = newScript(grows, "set")
	takeScript      = newScript(frees, "take")
	expireScript    = newScript(frees, "expire")
	incrScript      = newScript(grows, "incr")
	deleteTagScript = newScript(frees, "sweeping", "deletetag")
	sweepScript     = newScript(frees, "sweeping", "sweep")
)

// witnessSource does nothing but the check that every script begins with.
var witnessSource = reads + luaSource("witness") + "return 1"

func newScript(flags string, files ...string) (script *redis.Script) {
	source := flags + luaSource("witness") + luaSource("prelude")
	for _, name := range files {
		source += luaSource(name)
	}
	// The server names a script by its SHA-1. That protects nothing, but FIPS 140-only mode would panic.
	fips140.WithoutEnforcement(func() { script = redis.NewScript(source) })
	return script
}

func luaSource(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}
