package backendtest

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// A source is a kind of matrix, and how it is packed at load.
type source struct {
	name     string
	random   func(p *probe, rows, cols int) quant.Matrix
	quantize quant.Format
	// rowMajor allows a pitch. With scaleByRow, one scale covers the wider row too.
	rowMajor, scaleByRow bool
}

// lentShapes have whole blocks of columns or a short one, several blocks of rows, and long rows.
var lentShapes = []struct{ rows, cols int }{{21, 128}, {133, 43}, {6, 1064}}

func loadParts() (parts []part) {
	for _, s := range sources() {
		parts = append(parts, part{"Load/copy/" + s.name, s.checkCopy})
		if s.rowMajor {
			parts = append(parts, part{"Load/pitch/" + s.name, s.checkPitch})
		}
	}
	return append(parts, part{"Load/copy/vector", checkCopiedVector})
}

func sources() (all []source) {
	for i, format := range slices.Concat(floatFormats, formatsAtLoad) {
		s := source{name: string(format), rowMajor: true}
		if slices.Contains(formatsAtLoad, format) {
			s.name, s.quantize, format = "packed to "+s.name, format, floatFormats[i%len(floatFormats)]
		}
		s.random = func(p *probe, rows, cols int) quant.Matrix { return p.normal(rows, cols).matrix(format) }
		all = append(all, s)
	}
	for _, kind := range packings {
		all = append(all, source{
			name: kind.name, random: func(p *probe, rows, cols int) quant.Matrix { return p.packed(kind, rows, cols) },
			rowMajor: kind.layout == quant.RowMajor && !kind.shuffled, scaleByRow: kind.blockCols == 0,
		})
	}
	return all
}

func (s source) checkCopy(p *probe) {
	for i, shape := range lentShapes[:2] {
		m := s.random(p, shape.rows, shape.cols)
		lent := []quant.Matrix{m}
		if s.rowMajor {
			lent = append(lent, s.pitched(m))
		}
		s.checkLent(p, m, true, i == 0, lent...)
	}
}

func (s source) checkPitch(p *probe) {
	for i, shape := range lentShapes {
		m := s.random(p, shape.rows, shape.cols)
		s.checkLent(p, m, false, i == 0, s.pitched(m))
	}
}

// pitched returns m as a run of the columns of a wider matrix, whose others are NaN wherever they can be.
func (s source) pitched(m quant.Matrix) quant.Matrix {
	const otherColumns, wordBytes = 3 * 128, 4
	spread := func(data []byte, size, stride int) (wide []byte) {
		for line := range slices.Chunk(data, size) {
			if wide != nil {
				wide = append(wide, slices.Repeat([]byte{0xff}, stride-size)...)
			}
			wide = append(wide, line...)
		}
		return wide
	}
	if m.Pitch = m.Cols + otherColumns; s.scaleByRow {
		m.Scales.BlockCols = m.Pitch
	}
	rowBytes, blocks := m.Strides()
	if m.Data = spread(m.Data, m.RowBytes(), rowBytes); m.Format.Packed() {
		_, across := m.Blocks()
		size := m.Scales.Format.FloatBytes()
		m.Scales.Data, m.Zeros = spread(m.Scales.Data, across*size, blocks*size), spread(m.Zeros, across*wordBytes, blocks*wordBytes)
	}
	return m
}

// checkLent loads other forms of the compact matrix m. Each must give the bits of m,
// and the last may be held against the reference too, which takes longer.
func (s source) checkLent(p *probe, m quant.Matrix, copied, reference bool, forms ...quant.Matrix) {
	w := p.loadMatrix(m, backend.LoadOptions{Quantize: s.quantize})
	uses := p.usesOf(m.Rows, m.Cols, s.quantize != quant.Int8 && s.quantize != quant.Int4)
	var want []grid
	for _, use := range uses {
		want = append(want, use(w.handle))
	}
	for _, form := range forms {
		p.stage = fmt.Sprintf("a weight of %d by %d with a pitch of %d", m.Rows, m.Cols, form.Pitch)
		w.handle = p.lend(form, backend.LoadOptions{Quantize: s.quantize, Copy: copied})
		for i, use := range uses {
			checkBits(use(w.handle), want[i], "from the compact matrix, left in place")
		}
	}
	if reference {
		p.checkProducts(p.unlikeRows(m.Cols), product{weight: w})
	}
}

// usesOf returns operations that read all of a weight, each with inputs of its own.
func (p *probe) usesOf(rows, cols int, expandable bool) []func(backend.Weight) grid {
	var uses []func(backend.Weight) grid
	add := func(x grid, outputs int, call func(dst, x backend.Tensor, w backend.Weight)) {
		uses = append(uses, func(w backend.Weight) grid {
			defer p.freeViews()
			dst := p.output(x.rows, outputs)
			call(dst, p.input(x), w)
			return p.result(dst)
		})
	}
	for _, tokens := range []int{1, 17} {
		add(p.normal(tokens, cols), rows, func(dst, x backend.Tensor, w backend.Weight) { p.MatMul(x, backend.Product{Dst: dst, Weight: w}) })
	}
	if !expandable {
		return uses
	}
	ids := p.random.Perm(rows)
	add(filled(rows, 1, 0), cols, func(dst, _ backend.Tensor, w backend.Weight) { p.Embed(dst, w, slices.Clone(ids)) })
	add(p.normal(2, cols), rows, func(dst, x backend.Tensor, w backend.Weight) {
		p.MatMulHeads(dst, x, w, backend.Heads{Count: 1, To: rows})
	})
	add(p.normal(2, rows), cols, func(dst, x backend.Tensor, w backend.Weight) {
		p.MatMulHeads(dst, x, w, backend.Heads{Count: 1, To: rows, Transposed: true})
	})
	return uses
}

// checkCopiedVector catches a backend that decodes a vector at its first use.
func checkCopiedVector(p *probe) {
	const cols = 64
	m, x := p.normal(1, cols).matrix(quant.BF16), p.normal(2, cols)
	normalized := func(opts backend.LoadOptions) grid {
		dst := p.output(x.rows, cols)
		p.RMSNorm(dst, p.input(x), p.lend(m, opts), 1e-5)
		return p.result(dst)
	}
	checkBits(normalized(backend.LoadOptions{Copy: true}), normalized(backend.LoadOptions{}), "from the vector, left in place")
}
