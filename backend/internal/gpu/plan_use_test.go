package gpu

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// A dryLayer records the launches of one of Kimi's attention layers, on a backend without a card.
type dryLayer struct {
	*Backend
	cache  backend.Cache
	rotary backend.Rotary
}

func newDryLayer(t testing.TB, memory int) dryLayer {
	const paramBytes = 32 << 20
	b := &Backend{vendor: &Vendor{Lanes: 32}, pool: newPool(span{1 << 40, memory})}
	b.multiprocessors = 132
	b.params = paramBuffer{outgoing: pinned{bytes: make([]byte, paramBytes)}, incoming: span{1 << 30, paramBytes}, fault: pinned{bytes: make([]byte, 4)}, round: 1}
	cache, err := b.NewCache(backend.CacheLayout{Pages: 1 << 30, Layers: 1, Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true, Format: quant.FP8})
	require.NoError(t, err)
	rotary, err := b.NewRotary(backend.RotaryTable{Frequencies: slices.Repeat([]float32{0.01}, 32), Scale: 1})
	require.NoError(t, err)
	return dryLayer{b, cache, rotary}
}

// launches ends with a send of its own, which moves if the plan's tables take more room.
func (l dryLayer) launches(batch ...backend.Sequence) []byte {
	const heads = 8
	l.queue.batch, l.queue.launches = l.queue.batch[:0], 0
	l.resetParams()
	at, rows := backend.CacheLayer{Cache: l.cache, Plan: l.Plan(batch)}, len(batch)*batch[0].New
	keys, queries, dst := l.Alloc(rows, 576), l.Alloc(rows*heads, 576), l.Alloc(rows*heads, 512)
	defer l.Free(keys, queries, dst)
	l.Rotate(keys.Columns(512, 576), l.rotary, at.Plan)
	l.Store(at, keys, backend.Tensor{})
	l.Attend(at, dst, queries, 1)
	l.Gather(dst.Slice(0, 1), dst, []int{1})
	return l.queue.batch
}

// changes returns the contexts, from those given, whose launches differ from the last one's.
func (l dryLayer) changes(t *testing.T, requests int, contexts []int) (changes []int) {
	var last []byte
	for _, context := range contexts {
		launches := l.launches(slices.Repeat([]backend.Sequence{chainAt(context-4, 4)}, requests)...)
		if require.NoError(t, l.err); last != nil && !slices.Equal(launches, last) {
			changes = append(changes, context)
		}
		last = slices.Clone(launches)
	}
	return changes
}

func TestLaunchesSeldomChangeAsAContextGrows(t *testing.T) {
	var contexts []int
	for context := 4; context <= 1<<20; context *= 2 {
		contexts = append(contexts, context, context+1, context*3/2)
	}
	l := newDryLayer(t, 1<<30)
	require.Equal(t, []int{129, 16<<10 + 1, 128<<10 + 1, 1<<20 + 1}, l.changes(t, 1, contexts))
	// The pages of all requests are in one table, which grows at a total of 16K, 128K and 1M tokens.
	require.Equal(t, []int{129, 2<<10 + 1, 16<<10 + 1, 128<<10 + 1}, l.changes(t, 8, contexts[:len(contexts)-9]))
}

func TestPagesOfAnyNumberKeepTheirMemory(t *testing.T) {
	l, s := newDryLayer(t, 1<<30), chainAt(96, 4)
	s.Pages = []int{7, 1<<30 - 1, 0, 1 << 22}
	free := l.FreeMemory()
	for range 2 {
		l.launches(s)
		require.Equal(t, free-4*backend.PageSize*576, l.FreeMemory())
	}
	require.NoError(t, l.err)
	s.Pages[0] = -1
	l.launches(s)
	require.ErrorContains(t, l.err, "outside the cache")
}

func BenchmarkPlanAt64K(b *testing.B) {
	l, s := newDryLayer(b, 1<<30), chainAt(64<<10, 4)
	for i := range s.Pages {
		s.Pages[i] = i
	}
	request := planRequest{cache: l.cache.(*cache), rotary: l.rotary.(*rotary), blocking: kimiBlocking(8)}
	b.ReportAllocs()
	for b.Loop() {
		l.resetParams()
		l.usePlan(l.Plan(backend.Batch{s}).(*plan), request)
	}
	require.NoError(b, l.err)
}
