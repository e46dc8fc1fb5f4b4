package cpu

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/backendtest"
)

func TestConformance(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 2)
		require.NoError(t, backendtest.Check(t.Context(), b))
		require.Empty(t, b.arena.regions, "all weights and caches were released")
	})
}

func requireSameResults(t *testing.T, want, got []result, setting string) {
	t.Helper()
	for i := range want {
		requireSameBits(t, want[i].values, got[i].values, setting+": "+want[i].name)
	}
}

func TestThreadsChangeNoBit(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		alone := runWorkload(t, set, 1)
		for _, threads := range []int{2, 3, 8} {
			requireSameResults(t, alone, runWorkload(t, set, threads), fmt.Sprint(threads, " threads"))
		}
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		requireSameResults(t, alone, runWorkload(t, set, 4), "4 threads on one processor")
	})
}

func TestSetsAgreeWithThePortableTwin(t *testing.T) {
	twin := runWorkload(t, Portable, 1)
	for _, set := range Available() {
		if set == Portable {
			continue
		}
		t.Run(string(set), func(t *testing.T) {
			for i, got := range runWorkload(t, set, 1) {
				for j, want := range twin[i].values {
					if difference := math.Abs(float64(got.values[j] - want)); !(difference <= 2*got.tolerance) {
						t.Fatalf("%s: value %d is %v, and the twin's is %v", got.name, j, got.values[j], want)
					}
				}
			}
		})
	}
}
