package mla_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// A recaller notes the tokens of each Recall, which only the expanded form uses.
type recaller struct {
	backend.Backend
	recalled []int
}

func (r *recaller) Recall(dst backend.Tensor, at backend.CacheLayer) {
	r.recalled = append(r.recalled, dst.Rows)
	r.Backend.Recall(dst, at)
}

// A rig is one block with its cache.
type rig struct {
	*recaller
	t         *testing.T
	config    mla.Config
	attention *mla.Attention
	cache     backend.Cache
	width     int
}

func newRig(t *testing.T, name string) *rig {
	r := &rig{recaller: &recaller{Backend: fixture.CPU(t, cpu.Options{})}, t: t}
	config, weights, rotary := load(t, r, name)
	var err error
	r.attention, err = mla.New(r, config, weights, rotary)
	require.NoError(t, err)
	r.cache, err = r.NewCache(config.CacheLayout(2, 100, quant.F32))
	require.NoError(t, err)
	r.config = config
	r.width, _ = weights.Output.Shape()
	return r
}

func (r *rig) forward(batch backend.Batch, input []float32, minTokens int) []float32 {
	x, residual, output := r.Alloc(len(input)/r.width, r.width), r.Alloc(len(input)/r.width, r.width), make([]float32, len(input))
	r.Write(x, input)
	r.Write(residual, output)
	e, err := mla.NewExpansion(r, r.config, batch, mla.ExpansionOptions{MinTokens: minTokens, CacheType: quant.F32})
	require.NoError(r.t, err)
	defer e.Release()
	r.attention.ForwardExpanded(residual, x, backend.CacheLayer{Cache: r.cache, Layer: 1, Plan: r.Plan(batch)}, e)
	require.NoError(r.t, r.Read(r.t.Context(), residual, output))
	return output
}

func chain(pages []int, committed, tokens int) backend.Sequence {
	return backend.Sequence{Pages: pages, Committed: committed, Parents: speculative.Chain(-1, tokens), New: tokens}
}

func TestExpandedMatchesTransformers(t *testing.T) {
	for _, name := range []string{"mla-lora", "mla-plain"} {
		want := fixture.JSON[struct{ Input, Output [][]float32 }](t, fixture.Path(name, "expected.json"))
		for _, chunk := range []int{len(want.Input), 7} {
			r, done := newRig(t, name), 0
			var got []float32
			var contexts []int
			for rows := range slices.Chunk(want.Input, chunk) {
				got = append(got, r.forward(backend.Batch{chain([]int{3}, done, len(rows))}, slices.Concat(rows...), 1)...)
				done += len(rows)
				contexts = append(contexts, done)
			}
			require.InDeltaSlice(t, slices.Concat(want.Output...), got, 2e-5)
			require.Equal(t, contexts, r.recalled)
		}
	}
}

func TestOnlyLongChainsAreExpanded(t *testing.T) {
	const minTokens, context, never = 10, 1050, 1 << 20
	r, random := newRig(t, "mla-lora"), rand.New(rand.NewPCG(1, 2))
	rows := func(count int) []float32 {
		values := make([]float32, count*r.width)
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		return values
	}
	pages := random.Perm(100)
	r.forward(backend.Batch{chain(pages[:40], 0, context)}, rows(context), never)

	extending, tree := chain(pages[:40], context-5, 5+20), chain(pages[42:43], 0, 12)
	extending.New, tree.Parents[11] = 20, 3
	batch := backend.Batch{chain(pages[40:41], 0, 1), extending, chain(pages[41:42], 0, minTokens-1), tree, chain(pages[43:44], 0, minTokens), chain(pages[44:45], 0, 2)}
	input := rows(1 + 20 + minTokens - 1 + 12 + minTokens + 2)
	want := r.forward(batch, input, never)
	require.Empty(t, r.recalled)
	got := r.forward(batch, input, minTokens)
	require.Equal(t, []int{1024, context + 20 - 1024, minTokens}, r.recalled)

	require.InDeltaSlice(t, want, got, 2e-5)
	for i, s := range batch {
		count := s.New * r.width
		require.Equal(t, i != 1 && i != 4, slices.Equal(want[:count], got[:count]), "whether sequence %d keeps its bits", i)
		want, got = want[count:], got[count:]
	}
}

func TestExpandFrom(t *testing.T) {
	require.Equal(t, 682, mla.Config{LatentRank: 512, PlainDim: 128, ValueDim: 128}.ExpandFrom())
	require.Equal(t, 128, mla.Config{LatentRank: 32, PlainDim: 8, ValueDim: 8}.ExpandFrom())
	require.Zero(t, mla.Config{LatentRank: 128, PlainDim: 128, ValueDim: 128}.ExpandFrom())
}

func TestExpansionMisuseIsAnError(t *testing.T) {
	r := newRig(t, "mla-plain")
	batch, opts := backend.Batch{chain([]int{0}, 0, 4)}, mla.ExpansionOptions{MinTokens: 1, CacheType: quant.F16}
	_, err := mla.NewExpansion(r, r.config, batch, mla.ExpansionOptions{CacheType: quant.F16})
	require.ErrorContains(t, err, "MinTokens")
	_, err = mla.NewExpansion(r, r.config, backend.Batch{chain(nil, 0, 4)}, opts)
	require.ErrorContains(t, err, "0 pages")

	e, err := mla.NewExpansion(r, r.config, batch, opts)
	require.NoError(t, err)
	defer e.Release()
	longer := backend.CacheLayer{Cache: r.cache, Plan: r.Plan(backend.Batch{chain([]int{0}, 0, 5)})}
	r.attention.ForwardExpanded(r.Alloc(5, r.width), r.Alloc(5, r.width), longer, e)
	require.ErrorContains(t, r.Sync(t.Context()), "Attend")
}
