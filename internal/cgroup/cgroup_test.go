package cgroup

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestMemoryLimit(t *testing.T) {
	const (
		groups, mounts = "proc/self/cgroup", "proc/self/mountinfo"
		version2       = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		version1       = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
	)
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"not Linux":                {nil, 0},
		"version 2 in a namespace": {map[string]string{groups: "0::/\n", mounts: version2, "sys/fs/cgroup/memory.max": "4096\n"}, 4096},
		"version 2 without limit":  {map[string]string{groups: "0::/\n", mounts: version2, "sys/fs/cgroup/memory.max": "max\n"}, 0},
		"a parent's lower limit": {map[string]string{
			groups: "0::/pods/a:b/app\n", mounts: version2, "sys/fs/cgroup/pods/a:b/app/memory.max": "max\n",
			"sys/fs/cgroup/pods/a:b/memory.max": "4096\n", "sys/fs/cgroup/pods/memory.max": "8192\n",
		}, 4096},
		"version 1 beside version 2": {map[string]string{
			groups: "4:memory:/app\n1:cpu:/other\n0::/\n", mounts: version1 + version2,
			"sys/fs/cgroup/memory/app/memory.limit_in_bytes": "8192\n", "sys/fs/cgroup/memory/other/memory.limit_in_bytes": "4096\n",
		}, 8192},
		"version 1 without limit": {map[string]string{
			groups: "4:memory:/\n", mounts: version1, "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 0},
		"the group itself is mounted": {map[string]string{
			groups: "4:cpu,memory:/docker/abc\n", mounts: `1 0 0:1 /docker/abc /my\040groups ro - cgroup cgroup rw,cpu,memory` + "\n",
			"my groups/memory.limit_in_bytes": "4096\n",
		}, 4096},
		"another group is mounted": {map[string]string{
			groups: "0::/docker/abcd\n", mounts: "1 0 0:1 /docker/abc /g ro - cgroup2 none rw\n", "g/memory.max": "4096\n",
		}, 0},
		"outside the namespace": {map[string]string{groups: "0::/../app\n", mounts: version2, "sys/fs/cgroup/memory.max": "4096\n"}, 0},
		"broken lines":          {map[string]string{groups: "nonsense\n0::/\n", mounts: "1 2 - \n" + version2, "sys/fs/cgroup/memory.max": "-1\n"}, 0},
	} {
		root := fstest.MapFS{}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		assert.Equal(t, c.want, MemoryLimit(root), name)
	}
}
