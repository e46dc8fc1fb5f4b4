package cpu

import (
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// An input is activations in the form that a weight's kernels take. Products share
// one if they can.
type input struct {
	source matrix
	// routed, if set, picks the rows from source's values.
	routed []assignment
	form
	order []int
	// values is source itself if that will do. blockSums is for a weight with zero points.
	values, blockSums matrix
	// tiles takes the place of values for a weight with dots.
	tiles
}

type form struct {
	rule      quant.Activations
	dots      *stripKernels
	kernels   *packedKernels
	blockCols int // of blockSums
}

// inputFor returns an input that prepareInputs will fill, with the rows of x that are routed to an expert, or with all.
func (b *Backend) inputFor(x matrix, routed []assignment, w *weight) *input {
	if routed != nil {
		if x.rows = len(routed); routed[x.rows-1].token-routed[0].token == x.rows-1 { // experts often share such a run
			x, routed = x.slice(routed[0].token, routed[0].token+x.rows), nil
		}
	}
	in := input{source: x, routed: routed, form: form{rule: w.activations, dots: w.dots}, values: x}
	if p := w.packed; p != nil && (p.kernels != nil || w.dots != nil) {
		if w.dots == nil {
			in.kernels = p.kernels
		}
		if in.order = p.order; p.Zeros != nil {
			in.blockCols = p.Scales.BlockCols
		}
	}
	for _, other := range b.inputs {
		if &other.source.values[0] == &x.values[0] && other.source.rows == x.rows && other.form == in.form &&
			unsafe.SliceData(other.routed) == unsafe.SliceData(routed) && slices.Equal(other.order, in.order) {
			return other
		}
	}
	switch {
	case in.dots != nil:
		in.tiles = in.dots.tiles(x.rows, x.cols)
		in.data = asBytes(b.borrow(1, in.tiles.values()).values)
	case in.kernels != nil:
		const skew = 80 // keeps rows whose length is a power of two out of each other's cache sets
		cols := ceilDiv(x.cols, len(in.kernels.columns)) * in.kernels.blockValues()
		in.values = b.borrow(x.rows, cols+skew).columns(0, cols)
	case !in.ready():
		in.values = b.borrow(x.rows, roundUp(x.cols, columnGroup))
	}
	if in.blockCols > 0 {
		in.blockSums = b.borrow(x.rows, roundUp(ceilDiv(x.cols, in.blockCols), columnGroup))
	}
	b.inputs = append(b.inputs, new(in))
	return b.inputs[len(b.inputs)-1]
}

func (in *input) ready() bool {
	return in.form == form{} && in.routed == nil && in.source.cols%columnGroup == 0
}

func (b *Backend) prepareInputs() {
	pending, rows := slices.DeleteFunc(b.inputs, (*input).ready), 0
	for _, in := range pending {
		rows += in.source.rows
	}
	if rows > 0 {
		b.eachRow(rows, pending[0].source.cols/4, func(w *worker, row int) {
			rest := pending
			for ; row >= rest[0].source.rows; rest = rest[1:] {
				row -= rest[0].source.rows
			}
			rest[0].prepare(w, row)
		})
	}
	clear(b.inputs)
	b.inputs = b.inputs[:0]
}

func (in *input) prepare(w *worker, row int) {
	x, dst, unit := in.source.row(row), in.values.row(row), columnGroup
	if in.routed != nil {
		x = in.source.row(in.routed[row].token)
	}
	if in.kernels != nil {
		unit = len(in.kernels.columns)
	}
	if cols := len(x); cols%unit != 0 || in.rule.Format != "" {
		own := w.inputs.take(roundUp(cols, unit))
		clear(own[copy(own, x):])
		in.rule.Round(own[:cols])
		x = own
	}
	if in.order != nil {
		sorted := w.outputs.take(len(x))
		clear(sorted[len(in.order):])
		for i, col := range in.order {
			sorted[i] = x[col]
		}
		x = sorted
	}
	switch {
	case in.dots != nil && in.dots.bf16:
		data, step := in.row(row)
		w.roundToTile(data, step, asRow(x))
	case in.dots != nil:
		data, step := in.row(row)
		if w.roundInt8(asGroups(data), x, step, in.dots.bias); in.blockCols > 0 {
			in.sumGroups(in.blockSums.row(row), asGroups(data), step)
		}
		return
	case in.kernels != nil:
		in.kernels.arrange(dst, x)
	default:
		copy(dst, x)
	}
	if in.blockCols > 0 {
		sumBlocks(in.blockSums.row(row), x[:in.source.cols], in.blockCols)
	}
}

// sumGroups sums each block of the rounded values, whose groups lie step apart.
func (in *input) sumGroups(sums []float32, groups []int8Group, step int) {
	clear(sums)
	for i := range in.groups {
		group := &groups[i*step]
		sums[i*columnGroup/in.blockCols] += float32(group.offset/-in.dots.bias) * group.scale
	}
}

func sumBlocks(sums, x []float32, blockCols int) {
	clear(sums)
	for i := 0; i*blockCols < len(x); i++ {
		var sum float64
		for _, value := range x[i*blockCols : min((i+1)*blockCols, len(x))] {
			sum += float64(value)
		}
		sums[i] = float32(sum)
	}
}
