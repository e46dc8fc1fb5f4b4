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

// usesOf returns the operations that read all of a weight. Each returns its destination.
func usesOf(b *Backend, w backend.Weight) map[string]func() backend.Tensor {
	rows, cols := w.Shape()
	input := func(rows, cols int) backend.Tensor { return tensorOf(b, uniform(seeded(), rows*cols), cols) }
	multiply := func(tokens int) backend.Tensor {
		dst := b.Alloc(tokens, rows)
		b.MatMul(input(tokens, cols), backend.Product{Dst: dst, Weight: w})
		return dst
	}
	return map[string]func() backend.Tensor{
		"MatMul of one row":   func() backend.Tensor { return multiply(1) },
		"MatMul of nine rows": func() backend.Tensor { return multiply(9) },
		"Embed": func() backend.Tensor {
			dst := b.Alloc(rows, cols)
			b.Embed(dst, w, seeded().Perm(rows))
			return dst
		},
		"MatMulHeads": func() backend.Tensor {
			dst := b.Alloc(1, cols)
			b.MatMulHeads(dst, input(1, rows), w, backend.Heads{Count: 1, To: rows, Transposed: true})
			return dst
		},
	}
}

// Parts of odd sizes that end at a page are also unaligned.
func TestKernelsReadNothingPastAPackedWeight(t *testing.T) {
	page := os.Getpagesize()
	var guarded [5][]byte
	for i := range guarded {
		memory := anonymous(t, 3*page, unix.PROT_READ|unix.PROT_WRITE)
		require.NoError(t, unix.Mprotect(memory[2*page:], unix.PROT_NONE))
		guarded[i] = memory[:2*page]
	}
	eachLoader(t, 1, func(t *testing.T, l *loader) {
		b := l.Backend
		// With 32 rows, a whole strip ends at the page. With 49, the panel before the last ends near it.
		for _, rows := range []int{1, 3, 4, 8, 32, 49} {
			for _, cols := range []int{1, 16, 45, 64, 128, 136} {
				for kind, m := range packedMatrices(t, rows, cols) {
					plain := usesOf(b, l.load(t, m))
					for i, part := range partsOf(&m) {
						end := guarded[i][2*page-len(*part):]
						*part = end[:copy(end, *part)]
					}
					for name, use := range usesOf(b, l.load(t, m)) {
						what, got := fmt.Sprintf("%s, matrix %d of %d by %d", name, kind, rows, cols), use()
						require.NoError(t, b.Sync(t.Context()), what)
						requireSameBits(t, valuesOf(t, b, plain[name]()), valuesOf(t, b, got), what)
					}
				}
			}
		}
		l.requireRepacked(t, quant.MXFP4)
	})
}

// A part that was copied at load may go missing without harm. Codes and scales that
// lie row by row are used in place.
func TestFileCutUnderAPackedWeight(t *testing.T) {
	eachLoader(t, 2, func(t *testing.T, l *loader) {
		b := l.Backend
		for kind, whole := range slices.Concat(packedMatrices(t, 16, 136), packedMatrices(t, 32, 128)) { // the latter can be repacked
			for i := range partsOf(&whole) {
				m := whole
				part, what := partsOf(&m)[i], fmt.Sprintf("part %d of matrix %d", i, kind)
				var cut func(int)
				*part, cut = mappedFile(t, *part)
				uses, plain := usesOf(b, l.load(t, m)), usesOf(b, l.load(t, whole))
				cut(0)
				for name, use := range uses {
					got := use()
					if err := b.Sync(t.Context()); err != nil || m.Layout == quant.RowMajor && m.Groups == nil && part != &m.Zeros {
						require.ErrorIs(t, err, backend.ErrFault, "%s, %s", name, what)
					} else {
						requireSameBits(t, valuesOf(t, b, plain[name]()), valuesOf(t, b, got), name+", "+what)
					}
				}
				requireUsable(t, b)
			}
		}
	})
}

func TestOnlyChosenExpertsAreRead(t *testing.T) {
	const side = 64
	b := start(t, "", 2)
	expert := func(m quant.Matrix) backend.Expert {
		w := loaded(t, b, m, quant.None)
		return backend.Expert{Gate: w, Up: w, Down: w}
	}
	for _, m := range packedMatrices(t, side, side) {
		if m.Layout != quant.RowMajor || m.Groups != nil || m.Zeros != nil {
			continue // these are read at load
		}
		readable := expert(m)
		for _, part := range partsOf(&m) {
			*part = anonymous(t, len(*part), unix.PROT_NONE)[:len(*part)]
		}
		experts := expertsOf(t, b, readable, expert(m), readable)
		mix := func(ids ...float32) error {
			b.MixExperts(b.Alloc(1, side), tensorOf(b, uniform(seeded(), side), side), experts,
				backend.Choices{Experts: tensorOf(b, ids, len(ids)), Weights: tensorOf(b, ids, len(ids))})
			return b.Sync(t.Context())
		}
		require.ErrorIs(t, mix(0, 1), backend.ErrFault, m.Format)
		require.NoError(t, mix(0, 2), m.Format)
	}
}
