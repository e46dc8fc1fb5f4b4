package cpu

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func taken(t *testing.T, a *arena, size int) block {
	t.Helper()
	b, err := a.take(size)
	require.NoError(t, err)
	require.Len(t, b.bytes, size)
	return b
}

func TestArenaBlocksAreZeroAlignedAndApart(t *testing.T) {
	var a arena
	var blocks []block
	for i, size := range []int{1, 63, 64, 1000, 4097, 5} {
		b := taken(t, &a, size)
		require.Equal(t, make([]byte, size), b.bytes)
		require.Zero(t, uintptr(unsafe.Pointer(&b.bytes[0]))%64)
		copy(b.bytes, bytes.Repeat([]byte{byte(i + 1)}, size))
		blocks = append(blocks, b)
	}
	require.Len(t, a.regions, 1, "small blocks share a region")
	a.give(blocks[5])
	require.Equal(t, make([]byte, 5), taken(t, &a, 5).bytes)
	for i, b := range blocks[:5] {
		require.Equal(t, bytes.Repeat([]byte{byte(i + 1)}, len(b.bytes)), b.bytes)
	}
	require.NoError(t, a.close())
}

func TestArenaReleasesARegionWithItsLastBlock(t *testing.T) {
	var a arena
	first, second := taken(t, &a, 100), taken(t, &a, 100)
	large := taken(t, &a, len(first.region.memory)+1)
	require.Len(t, a.regions, 2)
	a.give(first)
	a.give(block{})
	require.Len(t, a.regions, 2)
	a.give(large)
	require.Len(t, a.regions, 1)
	third := taken(t, &a, 100)
	require.Same(t, second.region, third.region, "the remaining region has room")
	a.give(second)
	a.give(third)
	require.Empty(t, a.regions)

	late := taken(t, &a, 100)
	require.NoError(t, a.close())
	a.give(late)
	require.NoError(t, a.close(), "nothing is unmapped twice")
}

func TestArenaReportsLackOfMemory(t *testing.T) {
	var a arena
	_, err := a.take(math.MaxInt / 2)
	require.ErrorContains(t, err, "cannot get")
}

func TestReleaseGivesMemoryBack(t *testing.T) {
	b := start(t, "", 1)
	layout := smallLayout
	layout.Pages = 1 << 30
	cache, err := b.NewCache(layout)
	require.NoError(t, err)
	require.Empty(t, b.arena.regions, "pages are claimed when used")

	x := tensorOf(b, []float32{1, 2}, 2)
	for range 2 {
		b.Store(backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{chain(1, 1000)})}, x, x)
	}
	require.NoError(t, b.Sync(t.Context()))
	require.Equal(t, 1, b.arena.regions[0].blocks)

	packed := loaded(t, b, encoded(t, []float32{1, 2}, 2, quant.F32), quant.Int8)
	packed.Release()
	packed.Release()
	require.Len(t, b.arena.regions, 1, "a second Release must not give up the cache's share")
	cache.Release()
	require.Empty(t, b.arena.regions)
}

func TestReleaseFreesEveryCopyOfAPackedWeight(t *testing.T) {
	b, copied := start(t, "", 1), 0
	loadAndRelease := func(m quant.Matrix, quantize quant.Format) {
		w := loaded(t, b, m, quantize)
		copied += len(b.arena.regions)
		w.Release()
		require.Empty(t, b.arena.regions, "%s, quantized to %s", m.Format, quantize)
	}
	for _, format := range []quant.Format{quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
		loadAndRelease(encoded(t, uniform(seeded(), 8*64), 64, quant.F16), format)
	}
	for _, m := range packedMatrices(t, 8, 64) {
		loadAndRelease(m, quant.None)
	}
	require.Greater(t, copied, 4, "some packed matrices need copies too")
}

func TestFreedTensorsAreReused(t *testing.T) {
	b := start(t, "", 1)
	address := func(tensor backend.Tensor) *float32 { return &b.matrix(tensor).values[0] }
	small, large := b.Alloc(2, 10), b.Alloc(20, 10)
	smallAddress, largeAddress := address(small), address(large)
	b.Free(large, small)
	require.Same(t, smallAddress, address(b.Alloc(3, 5)))
	require.Same(t, largeAddress, address(b.Alloc(3, 5)))

	b.Free(small)
	require.ErrorContains(t, b.Sync(t.Context()), "already free")
	require.Empty(t, b.spare)
}

func TestSparesDoNotPileUpAsPassesGrow(t *testing.T) {
	b := start(t, "", 1)
	for rows := 1; rows <= 50; rows++ {
		b.Free(b.Alloc(rows, 8), b.Alloc(rows, 32))
	}
	require.Len(t, b.spare, 2)
}

// The matrix is large enough to be copied in several batches.
func TestLoadReportsAllThatItCopied(t *testing.T) {
	const period, repeats, cols = 7, 450, 1000
	m := encoded(t, uniform(seeded(), period*cols), cols, quant.F32)
	m.Rows, m.Data = period*repeats, bytes.Repeat(m.Data, repeats)
	b := start(t, "", 2)
	for _, quantize := range []quant.Format{quant.None, quant.Int8} {
		source, calls := m, 0
		source.Data = slices.Clone(m.Data)
		w, err := b.Load(source, backend.LoadOptions{Quantize: quantize, Consumed: func(data []byte) {
			calls++
			clear(data)
		}})
		require.NoError(t, err)
		require.Greater(t, calls, 1)
		require.Equal(t, len(m.Data), bytes.Count(source.Data, []byte{0}))

		dst := b.Alloc(1, m.Rows)
		b.MatMul(tensorOf(b, uniform(seeded(), cols), cols), backend.Product{Dst: dst, Weight: w})
		results := valuesOf(t, b, dst)
		require.NotContains(t, results[:period], float32(0))
		requireSameBits(t, slices.Repeat(results[:period], repeats), results, "equal rows of "+string(quantize))
	}
}
