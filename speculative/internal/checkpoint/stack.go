package checkpoint

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/guard"
	"github.com/eaglet/eaglet/quant"
)

// A Strand selects one module's outputs from a tensor that interleaves several modules. It takes every Step-th
// output, starting at First.
type Strand struct{ First, Step int }

// StackedStrand returns one strand of member i of a stack of count matrices. A packed stack is viewed in place. A
// stack of floats stores its members transposed, so the strand is copied.
func (w *Weights) StackedStrand(name string, i, count, rows, cols int, s Strand) Linear {
	if !w.Has(name + "_blocks") {
		member := w.StackedRows(name, [3]int{count, cols, s.Step * rows}, i*cols, cols)
		return w.rearranged(member, rows, cols, s.First, s.Step, s.Step*rows)
	}
	m, err := w.scheme.Stack(counting{w}, name, count, s.Step*rows, cols)
	if err == nil { // treat each Step rows as one long row, and cut its columns
		m.Rows, m.Cols = count*rows, s.Step*cols
		m, err = m.Part(i*rows, (i+1)*rows, s.First*cols, (s.First+1)*cols)
	}
	w.Fail(err)
	return Linear{Name: name + "_blocks", Matrix: m, mapped: true}
}

// BiasStrand returns one strand of a stack of count biases, with a row for each member.
func (w *Weights) BiasStrand(name string, count, outputs int, s Strand) Linear {
	return w.rearranged(w.Floats(name, count, s.Step*outputs), count, outputs, s.First, s.Step*outputs, s.Step)
}

// rearranged copies, to each row and column, the float at first + row·rowStep + column·colStep.
func (w *Weights) rearranged(l Linear, rows, cols, first, rowStep, colStep int) Linear {
	if w.Failed() {
		return Linear{}
	}
	src, size := l.Data[first*l.Format.FloatBytes():], l.Format.FloatBytes()
	l.Matrix, l.mapped = quant.Matrix{Format: l.Format, Rows: rows, Cols: cols, Data: src[:rows*cols*size]}, false
	if w.Placement.Dry() {
		return l
	}
	l.Data, l.copied = make([]byte, len(l.Data)), true
	const bandRows = 32 // which share the source's cache lines
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for band := 0; band < rows; band += bandRows {
		group.Go(func() error {
			return guard.Run(func() {
				for col := range cols {
					for row := band; row < min(band+bandRows, rows); row++ {
						copyFloat(l.Data[(row*cols+col)*size:], src[(row*rowStep+col*colStep)*size:], size)
					}
				}
			})
		})
	}
	if err := group.Wait(); err != nil {
		w.Fail(fault.In(err, "tensor %s", l.Name))
	}
	w.evict(src)
	return l
}

// copyFloat is several times as fast as copy.
func copyFloat(dst, src []byte, size int) {
	if size == 2 {
		*(*[2]byte)(dst) = [2]byte(src)
	} else {
		*(*[4]byte)(dst) = [4]byte(src)
	}
}
