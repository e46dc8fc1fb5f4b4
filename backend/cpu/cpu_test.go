package cpu

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

var smallLayout = backend.CacheLayout{Pages: 2, Layers: 1, Heads: 1, KeyDim: 2, ValueDim: 2, Format: quant.F16}

func TestOptions(t *testing.T) {
	available := Available()
	require.Equal(t, Portable, available[len(available)-1])
	b := start(t, "", 0)
	require.Contains(t, b.Name(), string(available[0]))
	require.Len(t, b.pool.workers, runtime.GOMAXPROCS(0))
	require.Equal(t, "cpu (portable, threads: 3)", start(t, Portable, 3).Name())

	for _, threads := range []int{-1, maxThreads + 1} {
		_, err := New(Options{Threads: threads})
		require.ErrorContains(t, err, "threads")
	}
	for _, set := range []Instructions{AVX2, AVX512, NEON, "mmx"} {
		if !slices.Contains(available, set) {
			_, err := New(Options{Instructions: set})
			require.ErrorIs(t, err, errors.ErrUnsupported)
		}
	}
}

func TestUseAfterClose(t *testing.T) {
	b := start(t, "", 2)
	m := encoded(t, []float32{1, 2}, 2, quant.F32)
	x, y, w := b.Alloc(1, 2), b.Alloc(1, 2), loaded(t, b, m, quant.None)
	table := backend.RotaryTable{Frequencies: []float32{1}, Scale: 1}
	rotary, err := b.NewRotary(table)
	require.NoError(t, err)
	cache, err := b.NewCache(smallLayout)
	require.NoError(t, err)
	at := backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{chain(1, 0)})}
	square := loaded(t, b, encoded(t, []float32{1, 2, 3, 4}, 2, quant.F32), quant.None)
	expert := backend.Expert{Gate: square, Up: square, Down: square}
	experts, choices := expertsOf(t, b, expert, expert), backend.Choices{Experts: b.Alloc(1, 1), Weights: b.Alloc(1, 1)}
	uses := func() {
		b.Write(x, []float32{1, 2})
		b.Embed(y, w, []int{0})
		b.Gather(y, x, []int{0})
		b.Copy(y, x)
		b.RMSNorm(y, x, w, 1)
		b.SwiGLU(y, x, x)
		b.MatMul(x, backend.Product{Dst: y.Columns(0, 1), Weight: w})
		b.MatMulHeads(y.Columns(0, 1), x, w, backend.Heads{Count: 1, To: 1})
		b.Route(choices, x, w, backend.Routing{Chosen: 1, Scale: 1})
		b.MixExperts(y, x, experts, choices)
		b.Rotate(x, rotary, at.Plan)
		b.Store(at, x, x)
		b.Attend(at, y, x, 1)
		b.MoveSlots(cache, []backend.Move{{From: 0, To: backend.PageSize}})
		b.Plan(backend.Batch{chain(1, 0)}).Release()
		b.Free(b.Alloc(1, 1))
	}
	uses()
	require.NoError(t, b.Sync(t.Context()))
	require.NoError(t, b.Close())

	uses()
	require.ErrorIs(t, b.Sync(t.Context()), errClosed)
	require.ErrorIs(t, b.Read(t.Context(), x, make([]float32, 2)), errClosed)
	_, err = b.Load(m, backend.LoadOptions{})
	require.ErrorIs(t, err, errClosed)
	_, err = b.NewCache(smallLayout)
	require.ErrorIs(t, err, errClosed)
	_, err = b.NewRotary(table)
	require.ErrorIs(t, err, errClosed)
	_, err = b.NewExperts([]backend.Expert{expert})
	require.ErrorIs(t, err, errClosed)
	require.Contains(t, b.Name(), "closed")

	b.Free(x, y)
	for _, resource := range []backend.Resource{w, square, experts, rotary, cache, at.Plan} {
		resource.Release()
	}
	require.NoError(t, b.Close())
	require.Empty(t, b.arena.regions)
}

func servingWorkers() int {
	stacks := make([]byte, 1<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "cpu.(*pool).serve(")
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	const threads = 8
	b := start(t, "", threads)
	require.NoError(t, b.pool.run(threads, meeting(threads)))
	require.Equal(t, threads-1, servingWorkers())
	require.NoError(t, b.Close())
	require.Zero(t, servingWorkers())
}

func TestSyncReportsTheFirstFaultBeforeCancellation(t *testing.T) {
	b := start(t, "", 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	x := b.Alloc(1, 2)
	b.Write(x, nil)
	b.Gather(x, x, nil)
	require.ErrorContains(t, b.Sync(ctx), "Write")
	require.ErrorIs(t, b.Sync(ctx), context.Canceled)
	require.NoError(t, b.Sync(t.Context()))
}

func TestResourcesOfAnotherInstanceAreRefused(t *testing.T) {
	b, other := start(t, "", 1), start(t, "", 1)
	b.Write(other.Alloc(1, 1), []float32{1})
	require.ErrorContains(t, b.Sync(t.Context()), "another backend")
	b.Free(other.Alloc(1, 1))
	require.ErrorContains(t, b.Sync(t.Context()), "another backend")
	b.Embed(b.Alloc(1, 1), loaded(t, other, encoded(t, []float32{1}, 1, quant.F32), quant.None), []int{0})
	require.ErrorContains(t, b.Sync(t.Context()), "another backend")
}

func TestSenselessArgumentsAreRefused(t *testing.T) {
	b := start(t, "", 1)
	_, err := b.NewRotary(backend.RotaryTable{})
	require.ErrorContains(t, err, "no frequencies")

	cache, err := b.NewCache(smallLayout)
	require.NoError(t, err)
	at := backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{chain(1, 0)})}
	for _, scale := range []float32{0, -1, nan} {
		b.Attend(at, b.Alloc(1, 2), b.Alloc(1, 2), scale)
		require.ErrorContains(t, b.Sync(t.Context()), "scale")
	}

	huge := b.Alloc(1, 2)
	huge.Offset, huge.Cols, huge.Stride = math.MaxInt, math.MaxInt, math.MaxInt
	b.Copy(huge, huge)
	require.ErrorContains(t, b.Sync(t.Context()), "outside its buffer")
}

func TestRMSNormShowsOverflow(t *testing.T) {
	b := start(t, "", 1)
	x := tensorOf(b, []float32{1e30, 1}, 2)
	b.RMSNorm(x, x, loaded(t, b, encoded(t, []float32{1, 1}, 2, quant.F32), quant.None), 1e-5)
	requireSameBits(t, []float32{nan, nan}, valuesOf(t, b, x), "a row whose squares overflow")
}
