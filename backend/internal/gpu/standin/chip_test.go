package standin

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

func TestBlocksRunInReverse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		order, out := r.pinned(12)
		count, in := r.pinned(1)
		count[0] = 0
		require.Zero(t, r.run(launch{kernel: "listBlocks", grid: [3]uintptr{2, 3, 2}, threads: 1024, out: out, in: in}))
		assert.Equal(t, []uint32{11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, order)
	})
}

func TestExchangesAndBarriersSumABlock(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		terms, in := r.pinned(1024)
		for i := range terms {
			terms[i] = uint32(i + 1)
		}
		sums, out := r.pinned(2)
		for _, n := range []int{r.lanes, 192, 1024} {
			require.Zero(t, r.run(launch{kernel: "sumBlock", grid: [3]uintptr{2, 1, 1}, threads: n, shared: 128, out: out, in: in}))
			assert.Equal(t, slices.Repeat([]uint32{uint32(n * (n + 1) / 2)}, 2), sums)
		}
	})
}

func TestMissingBarrierShows(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		heard, out := r.pinned(256)
		l := launch{kernel: "broadcast", grid: [3]uintptr{2, 1, 1}, threads: 128, shared: 4, out: out}
		require.Zero(t, r.run(l))
		assert.Equal(t, slices.Repeat([]uint32{7}, 256), heard)
		l.option = 1
		require.Zero(t, r.run(l))
		assert.Contains(t, heard, poison)
	})
}

func TestFaultsAreErrors(t *testing.T) {
	for _, c := range []struct {
		name, kernel, complaint string
		sound, faulty           int
	}{
		{"over-read", "increment", "thread 127: an access", 0, 1},
		{"early return", "diverge", "others of its block", 0, 1},
		{"other barrier", "diverge", "came to a barrier", 0, 2},
		{"missed exchange", "diverge", "came to an exchange", 0, 3},
		{"missed matrix instruction", "diverge", "came to multiplyF16", 0, 4},
		{"just past shared memory", "writeShared", "outside shared memory", 19, 20},
		{"far past shared memory", "writeShared", "outside shared memory", 19, 32},
		{"misaligned", "readQuad", "misaligned", 2, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, r *rig) {
				l := launch{kernel: c.kernel, threads: 128, shared: 20, option: c.sound, out: r.create(driver.Alloc, 512), in: r.create(driver.Alloc, 512)}
				require.Zero(t, r.run(l))
				l.option = c.faulty
				assert.Equal(t, 700, r.run(l))
				assert.Contains(t, r.Complaints(), c.complaint)
				assert.Equal(t, 700, r.code(driver.SyncStream, r.stream), "a fault lasts")
				assert.Zero(t, r.code(driver.Free, l.in))
			})
		})
	}
}

func TestGoKeepsItsOwnFaults(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		require.Equal(t, 700, r.run(launch{kernel: "increment"}))
		var nowhere *rig
		assert.Panics(t, func() { t.Log(nowhere.lanes) })
	})
}

func TestCopiesLandOnlyWhenAwaited(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		source, in := r.pinned(8)
		source[0] = 7
		seen, out := r.pinned(2)
		for pending, want := range map[int][]uint32{1: {7, 0}, 2: {7, poison}, 3: {poison, poison}} {
			if r.lanes == 64 {
				want = []uint32{7, 0}
			}
			require.Zero(t, r.run(launch{kernel: "stage", shared: 32, option: pending, out: out, in: in}))
			assert.Equal(t, want, seen, "%d groups pending", pending)
		}
		assert.Equal(t, 700, r.run(launch{kernel: "stage", shared: 32, option: 1, out: out, in: in + 8}))
		assert.Contains(t, r.Complaints(), "misaligned")
	})
}

func TestMatrixUnitsFollowThePreludes(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		random := rand.New(rand.NewPCG(1, 2))
		cols := r.lanes / 4
		terms, in := r.pinned(16 * (16 + cols))
		for i := range terms {
			terms[i] = math.Float32bits(float32(random.IntN(255) - 127))
		}
		before, want := make([]uint32, 16*cols), make([]uint32, 16*cols)
		for i := range want {
			sum := float32(i)
			before[i] = math.Float32bits(sum)
			for k := range 16 {
				sum += math.Float32frombits(terms[i/cols*16+k]) * math.Float32frombits(terms[(16+i%cols)*16+k])
			}
			want[i] = math.Float32bits(sum)
		}
		sums, out := r.pinned(16 * cols)
		for _, wrong := range []bool{false, true} {
			r.Configure(Card{WrongMatrixLayout: wrong})
			for _, option := range []int{1, -1} {
				copy(sums, before)
				require.Zero(t, r.run(launch{kernel: "multiply", option: option, out: out, in: in}))
				assert.Equal(t, !wrong, slices.Equal(want, sums), "option %d, wrong layout %t", option, wrong)
			}
		}
	})
}

func TestOnlyCUDATruncatesItsSums(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		terms, in := r.pinned(16 * 32)
		sums, out := r.pinned(16 * 16)
		clear(terms)
		one := math.Float32bits(1)
		terms[0], terms[16*16], sums[0] = math.Float32bits(0.75), math.Float32bits(0x1p-23), one
		require.Zero(t, r.run(launch{kernel: "multiply", option: 1, out: out, in: in}))
		assert.Equal(t, map[int]uint32{32: one, 64: one + 1}[r.lanes], sums[0])
	})
}

func TestConversionsKeepTheirContracts(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		inputs, in := r.pinned(4)
		results, out := r.pinned(6)
		// The floats are ties, in F16 and in BF16. The F16 is subnormal, and the BF16 are 3 and -2.
		copy(inputs, []uint32{math.Float32bits(1 + 0x1p-11), math.Float32bits(1 + 0x3p-8), 0xabcd0001, 0xc0004040})
		require.Zero(t, r.run(launch{kernel: "convert", out: out, in: in}))
		assert.Equal(t, []uint32{0x3c0c3c00, 0x3f823f80, math.Float32bits(0x1p-24), 0xc04040e0, 0, 64}, results)
	})
}

func TestEditsMustApply(t *testing.T) {
	files, err := editedKernels([]Edit{{"types.cuh", "struct alignas(8)", "struct"}})
	require.NoError(t, err)
	assert.Contains(t, files["types.cuh"], "struct Quad")
	_, err = editedKernels([]Edit{{"types.cuh", "absent", ""}})
	assert.ErrorContains(t, err, `does not contain "absent"`)
	_, err = editedKernels([]Edit{{File: "absent.cuh"}})
	assert.ErrorContains(t, err, "no file absent.cuh")
}

// BenchmarkLaunch times 1000 blocks that never wait, 1000 that do, and 1000 matrix instructions.
func BenchmarkLaunch(b *testing.B) {
	blocks := [3]uintptr{1000, 1, 1}
	for _, lanes := range []int{32, 64} {
		for _, l := range []launch{
			{kernel: "increment", grid: blocks, threads: 256},
			{kernel: "sumBlock", grid: blocks, threads: 256, shared: 128},
			{kernel: "multiply", option: 1000},
		} {
			b.Run(fmt.Sprint(l.kernel, lanes), func(b *testing.B) {
				r := newRig(b, lanes)
				l.out, l.in = r.create(driver.Alloc, 4096), r.create(driver.Alloc, 4096)
				for b.Loop() {
					require.Zero(b, r.run(l))
				}
			})
		}
	}
}
