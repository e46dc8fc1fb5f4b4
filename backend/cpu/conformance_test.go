package cpu

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/quant"
)

func TestConformance(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 2)
		require.ElementsMatch(t, op.All(), b.Ops())
		var opts backendtest.Options
		if set != Available()[0] { // the set that this machine uses always gets every part
			opts.Only = effort.Pattern(t, backendtest.Parts(b))
		}
		require.NoError(t, backendtest.Check(t.Context(), b, opts))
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

// A mixture feeds one product to another, so it is no part of the workload.
func TestThreadsChangeNoBitOfAMixture(t *testing.T) {
	const tokens, hidden, width, chosen = 45, 520, 24, 3
	wide, narrow := packedMatrices(t, width, hidden), packedMatrices(t, hidden, width)
	eachSet(t, func(t *testing.T, set Instructions) {
		mix := func(threads int) []float32 {
			w := &workload{t: t, b: start(t, set, threads), random: seeded()}
			list := make([]backend.Expert, len(wide))
			for i := range list {
				gate := loaded(t, w.b, wide[i], quant.None)
				list[i] = backend.Expert{Gate: gate, Up: gate, Down: loaded(t, w.b, narrow[i], quant.None)}
			}
			dst, choices := w.tensor(tokens, hidden), backend.Choices{Experts: w.b.Alloc(tokens, chosen), Weights: w.b.Alloc(tokens, chosen)}
			w.b.Route(choices, w.tensor(tokens, len(list)), nil, backend.Routing{Chosen: chosen, Scale: 1})
			w.b.MixExperts(dst, w.tensor(tokens, hidden), expertsOf(t, w.b, list...), choices)
			return valuesOf(t, w.b, dst)
		}
		alone := mix(1)
		for _, threads := range []int{2, 7} {
			requireSameBits(t, alone, mix(threads), fmt.Sprint(threads, " threads"))
		}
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
