package clock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/clock"
)

func TestItsStepsAreFarShorterThanADraftsPass(t *testing.T) {
	shortest := time.Hour
	for range 1000 {
		start, step := clock.Now(), time.Duration(0)
		for step == 0 {
			step = clock.Since(start)
		}
		require.Positive(t, step)
		shortest = min(shortest, step)
	}
	require.Less(t, shortest, 100*time.Microsecond)
}

func TestItCountsNanoseconds(t *testing.T) {
	const nap, tick = 100 * time.Millisecond, 16 * time.Millisecond
	outer, start := time.Now(), clock.Now()
	time.Sleep(nap)
	measured := clock.Since(start)
	require.GreaterOrEqual(t, measured, nap-tick)
	require.LessOrEqual(t, measured, time.Since(outer)+tick)
}
