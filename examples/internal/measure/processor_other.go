//go:build !darwin && !windows

package measure

import (
	"os"
	"strings"
)

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the name is optional
	for line := range strings.Lines(string(info)) {
		if key, name, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return name
		}
	}
	return ""
}
