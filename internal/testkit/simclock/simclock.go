// Package simclock runs tests whose outcome depends on the times that internal/clock measures.
package simclock

import (
	"runtime"
	"testing"
	"testing/synctest"
)

// Test is [synctest.Test], in which time passes only by sleeping. It skips the test on
// Windows, where internal/clock reads the performance counter and so sees real time.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("the performance counter cannot be simulated")
	}
	synctest.Test(t, f)
}
