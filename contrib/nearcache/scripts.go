package nearcache

import (
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// A script's first line tells a full server whether to refuse it, which it then does before any effect.
const (
	reads = "#!lua flags=no-writes\n"
	grows = "#!lua\n"
	frees = "#!lua flags=allow-oom\n"
)

// lua/prelude.lua describes what these keep on the server.
var (
	readScript      = newScript(reads, "read")
	claimScript     = newScript(grows, "claim")
	fillScript      = newScript(grows, "fill")
	releaseScript   = newScript(frees, "release")
	setScript       = newScript(grows, "set")
	takeScript      = newScript(frees, "take")
	expireScript    = newScript(frees, "expire")
	incrScript      = newScript(grows, "incr")
	deleteTagScript = newScript(frees, "deletetag")
)

func newScript(flags, name string) *redis.Script {
	return redis.NewScript(flags + luaSource("prelude") + luaSource(name))
}

func luaSource(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}
