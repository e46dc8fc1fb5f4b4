package target_test

import (
	"hash/crc32"
	"os"
	"testing"

	"github.com/eaglet/eaglet/backend/cpu"
)

var exhaustive = os.Getenv("EAGLET_TEST_EXHAUSTIVE") != ""

// setsForLongRuns usually leaves out the slow portable kernels, unless there are no others.
func setsForLongRuns() []cpu.Instructions {
	sets := cpu.Available()
	if exhaustive || len(sets) == 1 {
		return sets
	}
	return sets[:len(sets)-1]
}

// sampled usually keeps every third of a test's cases, from a start that follows from its name.
func sampled(t *testing.T, index int) bool {
	return exhaustive || (int(crc32.ChecksumIEEE([]byte(t.Name()))%3)+index)%3 == 0
}
