//go:build unix

package cpu

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// mappedFile returns data in a mapped file, and a function that cuts the file to a size.
func mappedFile(t *testing.T, data []byte) (mapped []byte, cut func(size int)) {
	file, err := os.Create(filepath.Join(t.TempDir(), "weights"))
	require.NoError(t, err)
	_, err = file.Write(data)
	require.NoError(t, err)
	mapped, err = unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, unix.Munmap(mapped))
		require.NoError(t, file.Close())
	})
	return mapped, func(size int) { require.NoError(t, file.Truncate(int64(size))) }
}

// mappedMatrix returns zeros in a mapped file, and a function that cuts the file to a number of rows.
func mappedMatrix(t *testing.T, format quant.Format, rows, cols int) (m quant.Matrix, cut func(rows int)) {
	data, cutBytes := mappedFile(t, make([]byte, rows*cols*format.FloatBytes()))
	return quant.Matrix{Format: format, Rows: rows, Cols: cols, Data: data}, func(rows int) { cutBytes(rows * cols * format.FloatBytes()) }
}

// anonymous returns whole pages with the given protection.
func anonymous(t *testing.T, size, protection int) []byte {
	data, err := unix.Mmap(-1, 0, roundUp(size, os.Getpagesize()), protection, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(data)) })
	return data
}

// partsOf returns the slices of m that a checkpoint would map.
func partsOf(m *quant.Matrix) []*[]byte {
	return slices.DeleteFunc([]*[]byte{&m.Data, &m.Scales.Data, &m.Scales.Global, &m.Zeros, &m.Groups},
		func(part *[]byte) bool { return *part == nil })
}

// A loader loads weights in one of the ways that read them differently.
type loader struct {
	*Backend
	backend.LoadOptions
	evicted int // bytes
}

func eachLoader(t *testing.T, threads int, test func(t *testing.T, l *loader)) {
	eachSet(t, func(t *testing.T, set Instructions) {
		for _, name := range []string{"exact", "auto", "evicting"} {
			t.Run(name, func(t *testing.T) {
				l := &loader{Backend: roomy(t, set, threads)}
				if name != "exact" {
					l.Arithmetic = backend.ArithmeticAuto
				}
				if name == "evicting" {
					l.Evict = func(data []byte) { l.evicted += len(data) }
				}
				test(t, l)
			})
		}
	})
}

func (l *loader) load(t *testing.T, m quant.Matrix) backend.Weight {
	t.Helper()
	w, err := l.Load(m, l.LoadOptions)
	require.NoError(t, err)
	return w
}

// requireRepacked checks that a test with weights in a format reached the code that repacks them, if there is any.
func (l *loader) requireRepacked(t *testing.T, format quant.Format) {
	t.Helper()
	require.Equal(t, l.Evict != nil && l.kernels.forStrips(quant.Matrix{Format: format}) != nil, l.evicted > 0, "%d bytes were evicted", l.evicted)
}

func requireUsable(t *testing.T, b *Backend) {
	t.Helper()
	dst, weight := b.Alloc(1, 1), loaded(t, b, encoded(t, []float32{2, 3}, 2, quant.BF16), quant.None)
	b.MatMul(tensorOf(b, []float32{5, 7}, 2), backend.Product{Dst: dst, Weight: weight})
	require.Equal(t, []float32{31}, valuesOf(t, b, dst))
}

func TestFileCutWhileInUse(t *testing.T) {
	const rows, cols = 512, 256
	eachLoader(t, 3, func(t *testing.T, l *loader) {
		b := l.Backend
		x, wide, tall := tensorOf(b, make([]float32, 2*cols), cols), b.Alloc(2, cols), b.Alloc(2, rows)
		for _, format := range floatFormats {
			m, cut := mappedMatrix(t, format, rows, cols)
			for name, use := range map[string]func(w backend.Weight){
				"MatMul":      func(w backend.Weight) { b.MatMul(x, backend.Product{Dst: tall, Weight: w}) },
				"Embed":       func(w backend.Weight) { b.Embed(wide, w, []int{0, rows - 1}) },
				"MatMulHeads": func(w backend.Weight) { b.MatMulHeads(wide, x, w, backend.Heads{Count: 2, To: cols}) },
				"transposed":  func(w backend.Weight) { b.MatMulHeads(wide, x, w, backend.Heads{Count: 2, To: cols, Transposed: true}) },
			} {
				cut(rows)
				used, unused, evicted := l.load(t, m), l.load(t, m), l.evicted
				use(used)
				require.NoError(t, b.Sync(t.Context()), "%s of %s", name, format)
				cut(rows / 2)
				if use(used); l.evicted > evicted {
					require.NoError(t, b.Sync(t.Context()), "%s of repacked %s", name, format)
				} else {
					require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault, "%s of %s", name, format)
				}
				for range 2 { // a failed repacking must leave no strips for the next use
					use(unused)
					require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault, "the first %s of %s", name, format)
				}
				requireUsable(t, b)
			}
		}
		l.requireRepacked(t, quant.BF16)
	})
}

func TestFileCutUnderAVector(t *testing.T) {
	const cols = 64
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 2)
		m, cut := mappedMatrix(t, quant.BF16, 1, cols)
		vector, x := loaded(t, b, m, quant.None), tensorOf(b, uniform(seeded(), cols), cols)
		weight := loaded(t, b, encoded(t, make([]float32, cols*cols), cols, quant.F32), quant.None)
		cut(0)
		b.RMSNorm(x, x, vector, 1e-5)
		require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault)
		// The failed read must not have left zeros behind for the next use.
		b.MatMul(x, backend.Product{Dst: b.Alloc(1, cols), Weight: weight, Bias: vector})
		require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault)
		requireUsable(t, b)
	})
}

func TestFileCutBeforeACopyAtLoad(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		for quantize, cols := range map[quant.Format]int{
			quant.None: 250, quant.Int8: 256, quant.Int4: 256, quant.FP8: 256, quant.MXFP4: 256, quant.NVFP4: 256,
		} {
			b := start(t, set, 3)
			m, cut := mappedMatrix(t, quant.BF16, 1024, cols)
			cut(500)
			_, err := b.Load(m, backend.LoadOptions{Quantize: quantize})
			require.ErrorIs(t, err, backend.ErrFault, quantize)
			require.Empty(t, b.arena.regions)
			requireUsable(t, b)
		}
	})
}

func TestFileCutBeforeAPackedWeightIsRearranged(t *testing.T) {
	b := start(t, "", 2)
	for kind, whole := range packedMatrices(t, 16, 136) {
		if whole.Layout == quant.RowMajor && whole.Groups == nil {
			continue
		}
		for i := range partsOf(&whole) {
			m := whole
			part := partsOf(&m)[i]
			var cut func(int)
			*part, cut = mappedFile(t, *part)
			cut(0)
			_, err := b.Load(m, backend.LoadOptions{})
			require.ErrorIs(t, err, backend.ErrFault, "part %d of matrix %d", i, kind)
			require.Empty(t, b.arena.regions)
		}
	}
}

func TestLoadInPlaceReadsNothing(t *testing.T) {
	const cols = 64
	b := start(t, "", 1)
	for _, format := range floatFormats {
		for _, rows := range []int{1, 5} {
			size := rows * cols * format.FloatBytes()
			m := quant.Matrix{Format: format, Rows: rows, Cols: cols, Data: anonymous(t, size, unix.PROT_NONE)[:size]}
			w, err := b.Load(m, backend.LoadOptions{Consumed: func([]byte) { t.Error("a weight in use was called consumed") }})
			require.NoError(t, err)
			b.Embed(b.Alloc(1, cols), w, []int{0})
			require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault, "the memory should be unreadable")
		}
	}
}

// A checkpoint's last tensor may end where its mapping does.
func TestKernelsReadNothingPastAWeight(t *testing.T) {
	const room = 64 << 10
	memory := anonymous(t, room+os.Getpagesize(), unix.PROT_READ)
	require.NoError(t, unix.Mprotect(memory[room:], unix.PROT_NONE))
	eachLoader(t, 1, func(t *testing.T, l *loader) {
		b := l.Backend
		for _, format := range floatFormats {
			for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 32, 33, 64} { // the last have whole strips
				for _, cols := range []int{32, 45, 96} {
					m := quant.Matrix{Format: format, Rows: rows, Cols: cols, Data: memory[room-rows*cols*format.FloatBytes() : room]}
					w, wide, tall := l.load(t, m), b.Alloc(1, cols), b.Alloc(1, rows)
					b.Embed(wide, w, []int{rows - 1})
					b.MatMul(wide, backend.Product{Dst: tall, Weight: loaded(t, b, m, quant.Int8)})
					b.MatMul(wide, backend.Product{Dst: tall, Weight: w})
					b.MatMulHeads(wide, tall, w, backend.Heads{Count: 1, To: rows, Transposed: true})
					require.NoError(t, b.Sync(t.Context()), "%d by %d of %s", rows, cols, format)
				}
			}
		}
		l.requireRepacked(t, quant.BF16)
	})
}
