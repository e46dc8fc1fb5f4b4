package gpu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

func scheduleAt(position, window int) *schedule {
	s := backend.Sequence{Pages: make([]int, position/backend.PageSize+1), Committed: position, Parents: []int{-1}, New: 1}
	return new(Backend).Plan(backend.Batch{s}).(*plan).schedule(blocking{group: 1, most: 1, window: window})
}

func TestSplitsFollowTheWindow(t *testing.T) {
	for _, c := range []struct{ position, window, splits int }{
		{100, noWindow, 1}, {200, noWindow, 4}, {100_000, noWindow, 112},
		{100_000, 1, 1}, {100_000, 128, 4}, {100_000, 1024, 12}, {100_000, 4096, 12}, {1_000_000, 4096, 12},
	} {
		require.Equal(t, c.splits, scheduleAt(c.position, c.window).splits, "%+v", c)
	}
}

func TestAWindowThatIsNotFullHasTheSplitsOfAttend(t *testing.T) {
	for _, window := range []int{1, 128, 129, 2 << 10, 2<<10 + 1, 32 << 10, 32<<10 + 1, 50_000} {
		require.Equal(t, scheduleAt(window-1, noWindow), scheduleAt(window-1, window), window)
	}
}
