// Package effort keeps go test quick. A test that repeats one check over many cases runs a fixed
// sample of them, unless EAGLET_TEST_EXHAUSTIVE is set. Add such a test to the exhaustive step of .ci/run.
package effort

import (
	"hash/crc32"
	"os"
	"regexp"
	"strings"
	"testing"
)

// Exhaustive reports whether every case must run.
func Exhaustive() bool { return os.Getenv("EAGLET_TEST_EXHAUSTIVE") != "" }

// Count chooses how many random cases to run.
func Count(usual, exhaustive int) int {
	if Exhaustive() {
		return exhaustive
	}
	return usual
}

// Includes reports whether to run the case with this index. The sample is every third case.
// The test's name chooses the first, so that tests over the same cases take different ones.
func Includes(t testing.TB, index int) bool {
	return Exhaustive() || (int(crc32.ChecksumIEEE([]byte(t.Name()))%3)+index)%3 == 0
}

// Pattern returns a regular expression that matches exactly the names to run, which are about a third.
// They are chosen by hash, since every third name of a list might have the same format.
func Pattern(t testing.TB, names []string) string {
	var chosen []string
	for _, name := range names {
		if Includes(t, int(crc32.ChecksumIEEE([]byte(name))%3)) {
			chosen = append(chosen, regexp.QuoteMeta(name))
		}
	}
	return "^(" + strings.Join(chosen, "|") + ")$"
}
