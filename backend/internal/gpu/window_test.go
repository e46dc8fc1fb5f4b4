package gpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// These sizes of a head take an attention kernel with teams of one warp, and one with teams of several.
const narrowDim, wideDim = 16, 200

// A slidingLayer attends to one text. Its cache has as many pages as a model's, but it reuses
// a ring of them from page 1 on. Page 0 stands for those that it has freed, and is never written.
type slidingLayer struct {
	backend.Backend
	cache                  backend.Cache
	dim, window, ringPages int
}

func newSlidingLayer(t *testing.T, b backend.Backend, dim, window, mostTokens int) slidingLayer {
	cache, err := b.NewCache(backend.CacheLayout{Pages: 1 << 25, Layers: 1, Heads: 1, KeyDim: dim, ValueDim: dim, Format: quant.F16})
	require.NoError(t, err)
	return slidingLayer{b, cache, dim, window, (window+mostTokens)/backend.PageSize + 2}
}

// store adds a chain at a position, with values that depend on the positions alone.
func (l slidingLayer) store(position, tokens int) (at backend.CacheLayer, x backend.Tensor) {
	s := backend.Sequence{Committed: position, Parents: speculative.Chain(speculative.Root, tokens), New: tokens}
	s.Pages = make([]int, (position+tokens-1)/backend.PageSize+1)
	for i := max(position+1-l.window, 0) / backend.PageSize; i < len(s.Pages); i++ {
		s.Pages[i] = 1 + i%l.ringPages
	}
	var values []float32
	for i := range tokens {
		random := rand.New(rand.NewPCG(1, uint64(position+i)))
		for range l.dim {
			values = append(values, float32(random.IntN(129)-64)/64)
		}
	}
	at, x = backend.CacheLayer{Cache: l.cache, Plan: l.Plan(backend.Batch{s})}, l.Alloc(tokens, l.dim)
	l.Write(x, values)
	l.Store(at, x, x)
	return at, x
}

// attend stores a chain, and adds its attention to sum.
func (l slidingLayer) attend(sum backend.Tensor, position int) {
	at, x := l.store(position, sum.Rows)
	defer at.Plan.Release()
	dst := l.Alloc(sum.Rows, l.dim)
	op.Run(l.Backend, op.Attention{At: at, Dst: dst, Queries: x, Scale: 4 / float32(l.dim), Window: l.window})
	op.Run(l.Backend, op.Scale{Dst: sum, Src: dst, Factor: 1, Accumulate: true})
	l.Free(x, dst)
}

// slide runs passes of so many tokens through layers on one backend, and returns the sum of their results.
func slide(t *testing.T, from, to, tokens int, layers ...slidingLayer) (results []float32) {
	for b := layers[0]; from < to; from += tokens {
		sum := b.Alloc(tokens, b.dim)
		b.Write(sum, make([]float32, tokens*b.dim))
		for _, l := range layers {
			l.attend(sum, from)
		}
		results = append(results, read(t, b, sum)...)
		b.Free(sum)
	}
	return results
}

func TestGraphsReplayAsWindowsSlide(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const warm, end, tokens = 600, 1000, 4
		layers := func(b backend.Backend, mostTokens int) []slidingLayer {
			return []slidingLayer{newSlidingLayer(t, b, narrowDim, 40, mostTokens), newSlidingLayer(t, b, narrowDim, 150, mostTokens)}
		}
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{})
		// A long pass takes its splits in turn, and a short one side by side.
		const longPass = 4100
		want := slide(t, 0, longPass, longPass, layers(b, longPass)...)[:end*narrowDim]

		stepped := layers(b, tokens)
		got := slide(t, 0, warm, tokens, stepped...)
		calls, free := v.calls(d), b.(backend.Bounded).FreeMemory()
		require.Equal(t, want, append(got, slide(t, warm, end, tokens, stepped...)...))
		require.Greater(t, calls(driver.LaunchGraph), (end-warm)/tokens*9/10)
		require.Equal(t, free, b.(backend.Bounded).FreeMemory())
	})
}

// The conformance check's contexts are too short for the longer splits, and its windowed heads too small for the wide kernel.
func TestWindowsFarIntoAContext(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		// Both the window's start and its end cross into another split.
		const window, position, tokens = 2561, 100<<10 - 3, 6
		for _, dim := range []int{narrowDim, wideDim} {
			filled := func(b backend.Backend) slidingLayer {
				l := newSlidingLayer(t, b, dim, window, tokens)
				l.store(position+1-window, window-1)
				return l
			}
			card, host := filled(v.open(t, backend.GPUOptions{})), filled(fixture.CPU(t, cpu.Options{}))
			chain := slide(t, position, position+tokens, tokens, card)
			require.Less(t, relativeError(chain, slide(t, position, position+tokens, tokens, host)), 0x1p-10, dim)
			require.Equal(t, chain, slide(t, position, position+tokens, 1, card), dim)
		}
	})
}
