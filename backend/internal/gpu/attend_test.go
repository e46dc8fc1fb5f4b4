package gpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// A longText fills a few pages, and then has them in a random order for as long as is asked.
type longText struct {
	backend.Backend
	t      *testing.T
	layout backend.CacheLayout
	cache  backend.Cache
	// options holds those of the attention.
	options op.Attention
	group   int
}

const longTextPages = 12

// eighths are exact in every cache format.
func eighths(seed, count int) []float32 {
	random, values := rand.New(rand.NewPCG(7, uint64(seed))), make([]float32, count)
	for i := range values {
		values[i] = float32(random.IntN(17)-8) / 8
	}
	return values
}

func newLongText(t *testing.T, b backend.Backend, layout backend.CacheLayout) longText {
	const tokens = longTextPages * backend.PageSize
	layout.Pages, layout.Layers = longTextPages+1, 1
	cache, err := b.NewCache(layout)
	require.NoError(t, err)
	l, s := longText{Backend: b, t: t, layout: layout, cache: cache, group: 3}, backend.Sequence{Parents: speculative.Chain(speculative.Root, tokens), New: tokens}
	for page := range longTextPages {
		s.Pages = append(s.Pages, page)
	}
	l.store(s, eighths(0, tokens*layout.Heads*layout.KeyDim))
	return l
}

func (l longText) store(s backend.Sequence, keys []float32) {
	x := l.Alloc(s.New*l.layout.Heads, l.layout.KeyDim)
	defer l.Free(x)
	l.Write(x, keys)
	l.Store(backend.CacheLayer{Cache: l.cache, Plan: l.Plan(backend.Batch{s})}, x, x.Columns(0, l.layout.ValueDim))
}

func (l longText) chain(position, tokens int) backend.Sequence {
	s, random := backend.Sequence{Committed: position, Parents: speculative.Chain(speculative.Root, tokens), New: tokens}, rand.New(rand.NewPCG(8, 9))
	for range (position+tokens-1)/backend.PageSize + 1 {
		s.Pages = append(s.Pages, random.IntN(longTextPages))
	}
	return s
}

// attend returns the results of the first sequence.
func (l longText) attend(batch ...backend.Sequence) []float32 {
	rows := 0
	for _, s := range batch {
		rows += s.New * l.layout.Heads * l.group
	}
	queries, dst := l.Alloc(rows, l.layout.KeyDim), l.Alloc(rows, l.layout.ValueDim)
	defer l.Free(queries, dst)
	l.Write(queries, eighths(1, rows*queries.Cols))
	at, scale := backend.CacheLayer{Cache: l.cache, Plan: l.Plan(batch)}, float32(8/math.Sqrt(float64(queries.Cols)))
	o := l.options
	o.At, o.Dst, o.Queries, o.Scale = at, dst, queries, scale
	op.Run(l.Backend, o)
	return read(l.t, l, dst.Slice(0, batch[0].New*l.layout.Heads*l.group))
}

// inTurn attends beside so many short sequences that no context is shared out.
func (l longText) inTurn(s backend.Sequence) []float32 {
	const moreThanTwiceTheBlocks = 1300
	return l.attend(append(backend.Batch{s}, slices.Repeat(backend.Batch{l.chain(0, 1)}, moreThanTwiceTheBlocks/l.layout.Heads)...)...)
}

var (
	tinyLayout   = backend.CacheLayout{Heads: 1, KeyDim: 8, ValueDim: 8, Format: quant.F16}
	narrowLayout = backend.CacheLayout{Heads: 2, KeyDim: 20, ValueDim: 12, Format: quant.BF16}
	wideLayout   = backend.CacheLayout{Heads: 1, KeyDim: 260, ValueDim: 140, Latent: true, Format: quant.FP8}
)

// Alone, a context is shared out by pieces. Beside others it goes by splits, or by both, and a block has tasks of several.
func TestSharingOutAContextChangesNoBit(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, host := v.open(t, backend.GPUOptions{}), fixture.CPU(t, cpu.Options{})
		for _, c := range []struct {
			layout           backend.CacheLayout
			position, copies int
		}{{wideLayout, 8<<10 + 510, 9}, {narrowLayout, 34<<10 - 2, 3}, {tinyLayout, 264<<10 - 2, 1}} {
			l := newLongText(t, b, c.layout)
			s := l.chain(c.position, 4)
			want := l.inTurn(s)
			require.Less(t, relativeError(want, newLongText(t, host, c.layout).attend(s)), 0x1p-8, c)
			require.Equal(t, want, l.attend(s), c)
			require.Equal(t, want, l.attend(append(slices.Repeat(backend.Batch{s}, c.copies), l.chain(50, 2), l.chain(700, 1))...), c)
		}
	})
}

// withSinks gives each head a sink that takes from a small part to most of its weight, so that one that was counted for each piece would show.
func (l longText) withSinks(window int) longText {
	logits := eighths(3, l.layout.Heads*l.group)
	for i := range logits {
		logits[i] = 9 + 3*logits[i]
	}
	sinks, err := l.Load(floats(l.t, logits, len(logits), quant.F32), backend.LoadOptions{})
	require.NoError(l.t, err)
	l.options = op.Attention{Sinks: sinks, Window: window}
	return l
}

// These have the heads of one card's share of gpt-oss, Qwen3.5 and Kimi K3, whose 12 leave a token in two blocks.
func TestHeadsOfRealSizesWithTheirSinks(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, host := v.open(t, backend.GPUOptions{}), fixture.CPU(t, cpu.Options{})
		for _, c := range []struct {
			layout        backend.CacheLayout
			group, window int
			sinks         bool
		}{
			{backend.CacheLayout{Heads: 2, KeyDim: 64, ValueDim: 64, Format: quant.F16}, 8, 0, true},
			{backend.CacheLayout{Heads: 2, KeyDim: 64, ValueDim: 64, Format: quant.FP8}, 8, 128, true},
			{backend.CacheLayout{Heads: 1, KeyDim: 256, ValueDim: 256, Format: quant.F16}, 16, 0, true},
			{backend.CacheLayout{Heads: 1, KeyDim: 256, ValueDim: 256, Format: quant.BF16}, 2, 300, true}, // on the plain kernel
			{backend.CacheLayout{Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true, Format: quant.F16}, 12, 0, false},
		} {
			on := func(b backend.Backend) longText {
				l := newLongText(t, b, c.layout)
				if l.group = c.group; c.sinks {
					return l.withSinks(c.window)
				}
				return l
			}
			l := on(b)
			s := l.chain(766, 5)
			got := l.attend(s)
			require.Less(t, relativeError(got, on(host).attend(s)), 0x1p-8, c)
			gpu.TakeSplitsInTurn(b, func() { require.Equal(t, got, l.attend(s), c) })
		}
	})
}

// The block crosses into another split, so its first tokens see a part of the context that begins after them.
// Its queries fill more than one block of the grid.
func TestABlockSeesAheadAcrossASplit(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, cpu := v.open(t, backend.GPUOptions{}), fixture.CPU(t, cpu.Options{})
		for _, layout := range []backend.CacheLayout{narrowLayout, wideLayout} {
			card, host := newLongText(t, b, layout), newLongText(t, cpu, layout)
			for _, window := range []int{0, 5, 300} {
				card.options.Window, card.options.Ahead = window, true
				host.options = card.options
				s := card.chain(489, 26)
				want := card.inTurn(s)
				require.Less(t, relativeError(want, host.attend(s)), 0x1p-8, "%+v over %d", layout, window)
				require.Equal(t, want, card.attend(s), "%+v over %d", layout, window)
			}
		}
	})
}

func TestNaNInALaterTokenStaysOutOfASharedContext(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		l := newLongText(t, v.open(t, backend.GPUOptions{}), wideLayout)
		// The third token begins a split, so the first two see nothing of it.
		s, keys := l.chain(510, 4), eighths(2, 2*wideLayout.KeyDim)
		s.Pages[len(s.Pages)-1] = longTextPages
		last := s
		last.New = 2
		l.store(last, keys)
		want := l.attend(s)
		keys[wideLayout.KeyDim] = float32(math.NaN())
		l.store(last, keys)
		got, sound := l.attend(s), len(want)*3/4
		require.Equal(t, want[:sound], got[:sound])
		require.True(t, math.IsNaN(float64(got[sound])))
	})
}

func TestAttentionNeedsNoMemoryForPartialResults(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		l := newLongText(t, b, wideLayout)
		s := l.chain(3000, 4)
		want := l.attend(s)
		for _, left := range []int64{200 << 10, 20 << 10} {
			const cols = 256
			ballast := b.Alloc(int(b.(backend.Bounded).FreeMemory()-left)/4/cols, cols)
			require.Equal(t, want, l.attend(s), left)
			b.Free(ballast)
		}
	})
}
