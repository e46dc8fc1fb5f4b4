package memory

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestTheTightestLimitCounts(t *testing.T) {
	const (
		meminfo, groups = "proc/meminfo", "proc/self/cgroup"
		v1, v2          = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
		host            = "MemTotal:       64 kB\nMemFree:         2 kB\nMemAvailable:   10 kB\n"
		unknown         = -1
	)
	type files map[string]string
	for name, c := range map[string]struct {
		files
		want int64
	}{
		"no files":      {nil, unknown},
		"an old kernel": {files{meminfo: "MemTotal: 64 kB\n"}, unknown},
		"garbage":       {files{meminfo: "MemAvailable:\n", groups: "0:\n\n0::\n", v2 + "memory.max": ""}, unknown},
		"no groups":     {files{meminfo: host}, 10240},
		"v2 without a limit": {files{
			meminfo: host, groups: "0::/a\n", v2 + "a/memory.max": "max\n", v2 + "a/memory.current": "900\n",
		}, 10240},
		"v2 with cached files": {files{
			meminfo: host, groups: "0::/\n", v2 + "memory.max": "1000\n", v2 + "memory.current": "900\n",
			v2 + "memory.stat": "anon 500\nfile 400\nshmem 70\ninactive_file 300\nactive_file 30\n",
		}, 430},
		"v2 with a fuller parent": {files{
			meminfo: host, groups: "0::/a/b:c\n", v2 + "a/b:c/memory.max": "1000\n", v2 + "a/b:c/memory.current": "100\n",
			v2 + "a/memory.max": "5000\n", v2 + "a/memory.current": "4800\n",
		}, 200},
		"v2 throttled beyond its mark": {files{
			groups: "0::/a:b\n", v2 + "a:b/memory.max": "2000\n", v2 + "a:b/memory.high": "800\n", v2 + "a:b/memory.current": "900\n",
		}, 0},
		"v1 without a limit": {files{
			meminfo: host, groups: "4:memory:/\n", v1 + "memory.limit_in_bytes": "9223372036854771712\n", v1 + "memory.usage_in_bytes": "900\n",
		}, 10240},
		"v1 in a container": {files{
			meminfo: host, groups: "5:cpu,cpuacct:/other\n4:hugetlb,memory:/docker/1f\n0::/\n", v1 + "other/memory.limit_in_bytes": "1\n",
			v1 + "memory.limit_in_bytes": "1000\n", v1 + "memory.usage_in_bytes": "900\n",
			v1 + "memory.stat": "inactive_file 1\nactive_file 2\ntotal_inactive_file 300\ntotal_active_file 30\n",
		}, 430},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for name, text := range c.files {
				root[name] = &fstest.MapFile{Data: []byte(text)}
			}
			bytes, ok := availableIn(root)
			require.Equal(t, c.want != unknown, ok)
			require.Equal(t, max(c.want, 0), bytes)
		})
	}
}
