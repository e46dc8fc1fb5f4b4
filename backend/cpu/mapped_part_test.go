//go:build unix

package cpu

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// allMatrices adds the float formats to packedMatrices.
func allMatrices(t *testing.T, rows, cols int) []quant.Matrix {
	all := packedMatrices(t, rows, cols)
	for _, format := range floatFormats {
		all = append(all, encoded(t, uniform(seeded(), rows*cols), cols, format))
	}
	return all
}

// columnRuns returns columns from up to to of each matrix that can be viewed so.
func columnRuns(t *testing.T, rows, cols, from, to int) (runs []quant.Matrix) {
	for _, m := range allMatrices(t, rows, cols) {
		if _, unit := m.PartUnits(); m.Layout == quant.RowMajor && m.Groups == nil && from%unit == 0 && (to%unit == 0 || to == cols) {
			run, err := m.Part(0, rows, from, to)
			require.NoError(t, err)
			runs = append(runs, run)
		}
	}
	require.NotEmpty(t, runs)
	return runs
}

func requireSameUses(t *testing.T, b *Backend, want, got backend.Weight, what string) {
	t.Helper()
	plain := usesOf(b, want)
	for name, use := range usesOf(b, got) {
		requireSameBits(t, valuesOf(t, b, plain[name]()), valuesOf(t, b, use()), name+", "+what)
	}
}

func TestARunOfColumnsIsLoadedInPlace(t *testing.T) {
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 2)
		for _, m := range columnRuns(t, 16, 2048, 256, 512) {
			for _, part := range partsOf(&m) {
				*part = anonymous(t, len(*part), unix.PROT_NONE)[:len(*part)]
			}
			w, err := b.Load(m, backend.LoadOptions{Consumed: func([]byte) { t.Error("a weight in use was called consumed") }})
			require.NoError(t, err, m.Format)
			require.Empty(t, b.arena.regions)
			usesOf(b, w)["MatMul of one row"]()
			require.ErrorIs(t, b.Sync(t.Context()), backend.ErrFault, "the memory should be unreadable")
		}
	})
}

// Short runs are gathered panel by panel, and long ones are not.
func TestKernelsReadNothingPastARunOfColumns(t *testing.T) {
	const cols, room = 1197, 256 << 10
	var guarded [4][]byte
	for i := range guarded {
		memory := anonymous(t, room+os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE)
		require.NoError(t, unix.Mprotect(memory[room:], unix.PROT_NONE))
		guarded[i] = memory[:room]
	}
	eachLoader(t, 1, func(t *testing.T, l *loader) {
		for _, rows := range []int{1, 4, 49} {
			for _, run := range [][2]int{{0, 128}, {32, 64}, {3, 4}, {0, 1024}, {32, 1120}, {128, cols}} {
				for kind, m := range columnRuns(t, rows, cols, run[0], run[1]) {
					compact := l.load(t, m.Slice(0, rows))
					for i, part := range partsOf(&m) {
						end := guarded[i][room-len(*part):]
						*part = end[:copy(end, *part)]
					}
					requireSameUses(t, l.Backend, compact, l.load(t, m), fmt.Sprintf("matrix %d, %d rows, columns %v", kind, rows, run))
				}
			}
		}
		l.requireRepacked(t, quant.MXFP4)
	})
}

// The matrices have several panels, and are copied in several chunks.
func TestACopyOutlivesItsFile(t *testing.T) {
	const rows, cols = 1064, 384
	for kind, m := range slices.Concat(allMatrices(t, rows, cols), columnRuns(t, rows, cols, 128, cols)) {
		b, what := start(t, "", 3), fmt.Sprint("matrix ", kind)
		compact := m
		if m.Pitch != 0 {
			compact = m.Slice(0, rows)
			requireSameUses(t, b, loaded(t, b, compact, quant.None), loaded(t, b, m, quant.None), what)
		}
		var cuts []func(int)
		for _, part := range partsOf(&m) {
			mapped, cut := mappedFile(t, *part)
			*part, cuts = mapped, append(cuts, cut)
		}
		consumed := 0
		copied, err := b.Load(m, backend.LoadOptions{Copy: true, Consumed: func(data []byte) { consumed += len(data) }})
		require.NoError(t, err)
		require.Equal(t, len(m.Data)+len(m.Scales.Data)+len(m.Zeros), consumed, what)
		held := 0
		for _, c := range copied.(*weight).copies {
			held += len(c.bytes)
		}
		require.EqualValues(t, m.Size(), held+len(m.Scales.Global), what)

		for _, cut := range cuts {
			cut(0)
		}
		plain := loaded(t, b, compact, quant.None)
		requireSameUses(t, b, plain, copied, what)
		plain.Release()
		copied.Release()
		_, err = b.Load(m, backend.LoadOptions{Copy: true})
		require.ErrorIs(t, err, backend.ErrFault, what)
		require.Empty(t, b.arena.regions, what)
	}
}
