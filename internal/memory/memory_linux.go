package memory

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

func available() (int64, bool) { return availableIn(os.DirFS("/")) }

// A hierarchy names the files of one version of control groups.
type hierarchy struct {
	// controller is the version's name in /proc/self/cgroup.
	controller, mount string
	limits            []string
	usage             string
	// total is the prefix in memory.stat of counts that include the groups below.
	total string
}

var hierarchies = []hierarchy{
	{"memory", "sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"},
	{"", "sys/fs/cgroup", []string{"memory.max", "memory.high"}, "memory.current", ""},
}

func availableIn(root fs.FS) (int64, bool) {
	var rooms []int64
	if kibibytes, ok := number(root, "proc/meminfo", "MemAvailable:"); ok {
		rooms = append(rooms, kibibytes<<10)
	}
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // a kernel may have none
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, h := range hierarchies {
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), h.controller) {
				rooms = append(rooms, h.rooms(root, path.Clean("/"+fields[2]))...)
			}
		}
	}
	if len(rooms) == 0 {
		return 0, false
	}
	return max(slices.Min(rooms), 0), true
}

// rooms returns what is left under each limit of a group and of those above it.
// A container may lack the folders of that path, and have its own group at the top.
func (h hierarchy) rooms(root fs.FS, group string) (rooms []int64) {
	if group != "/" {
		rooms = h.rooms(root, path.Dir(group))
	}
	file := func(name string) string { return path.Join(h.mount, group, name) }
	used, _ := number(root, file(h.usage), "")
	active, _ := number(root, file("memory.stat"), h.total+"active_file ")
	inactive, _ := number(root, file("memory.stat"), h.total+"inactive_file ")
	for _, name := range h.limits {
		if limit, ok := number(root, file(name), ""); ok { // and not "max"
			rooms = append(rooms, limit-max(used-active-inactive, 0))
		}
	}
	return rooms
}

// number returns what follows key in the first line of a file that starts with it.
func number(root fs.FS, file, key string) (int64, bool) {
	text, _ := fs.ReadFile(root, file) // a missing file has no such line
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			value, err := strconv.ParseInt(digits, 10, 64)
			return value, err == nil
		}
	}
	return 0, false
}
