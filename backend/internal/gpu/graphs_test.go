package gpu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

// copier returns a function that runs a batch of so many launches, whose bytes depend on the variant.
func copier(t *testing.T, b backend.Backend, variants int) (run func(variant, launches int)) {
	src, dst, values := b.Alloc(1, variants), b.Alloc(1, variants), ramp(variants)
	b.Write(src, values)
	require.NoError(t, b.Sync(t.Context()))
	return func(variant, launches int) {
		for range launches - 1 {
			b.Copy(dst.Columns(0, 1), src.Columns(variant, variant+1))
		}
		require.Equal(t, values[variant:variant+1], read(t, b, dst.Columns(0, 1)))
	}
}

func TestOldGraphsAreDroppedAndLargeOnesSooner(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for launches, limit := range map[int]int{4: 504, 128: 341} {
			d := v.standIn(t)
			run := copier(t, v.openOn(t, d, backend.GPUOptions{PlainKernels: true}), limit+10)
			before, most := d.Live()-1, 0 // the opening check has made one
			for variant := range limit + 10 {
				for range 3 {
					run(variant, launches)
				}
				most = max(most, d.Live()-before)
			}
			require.InDelta(t, limit, most, 1)
			calls := v.calls(d)
			run(limit, launches)
			require.Zero(t, calls(driver.Launch), "a recent one is kept")
		}
	})
}

func TestMoreBatchesThanFitAreNotCapturedAtEveryTurn(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const variants, turns = 700, 10
		d := v.standIn(t)
		run, calls := copier(t, v.openOn(t, d, backend.GPUOptions{PlainKernels: true}), variants), v.calls(d)
		for i := range turns * variants {
			run(i%variants, 4)
		}
		require.Less(t, calls(driver.Instantiate), turns*variants/4)
		require.Greater(t, calls(driver.LaunchGraph), calls(driver.Instantiate))
	})
}

func TestFailedCapturesOnlyPauseGraphs(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{PlainKernels: true})
		run, calls := copier(t, b, 2), v.calls(d)
		for range 2 {
			run(0, 4)
		}
		runsUntilACapture := func() (runs int) {
			for before := calls(driver.Instantiate); calls(driver.Instantiate) == before && runs < 1000; runs++ {
				run(1, 4)
			}
			return runs
		}
		for _, want := range []int{2, 16, 32} {
			d.FailNext(v.symbols[driver.Instantiate], driver.CodeOutOfMemory)
			require.Equal(t, want, runsUntilACapture())
		}
		run(0, 4)
		require.Equal(t, 1, calls(driver.LaunchGraph), "an earlier graph is still replayed")
		require.Equal(t, 63, runsUntilACapture())
		run(1, 4)
		require.Equal(t, 2, calls(driver.LaunchGraph))
		require.NotContains(t, b.Name(), "replace")
	})
}
