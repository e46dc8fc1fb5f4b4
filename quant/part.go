package quant

import "fmt"

// Part returns the rows in [fromRow, toRow) and the columns in [fromCol, toCol). Each bound must be the matrix's
// end, or a multiple of the unit that [Matrix.PartUnits] gives.
//
// A part of a [RowMajor] matrix is a view, which has [Matrix.Pitch] set if columns were cut. Making it reads nothing
// but Groups. In the other layouts, cutting rows copies the part. Sorted Groups are dropped from the result. With
// unsorted Groups, cutting columns is an error.
func (m Matrix) Part(fromRow, toRow, fromCol, toCol int) (Matrix, error) {
	if err := m.Check(); err != nil {
		return Matrix{}, err
	}
	rowUnit, colUnit := m.PartUnits()
	if err := m.checkCut("rows", fromRow, toRow, m.Rows, rowUnit); err != nil {
		return Matrix{}, err
	}
	if err := m.checkCut("columns", fromCol, toCol, m.Cols, colUnit); err != nil {
		return Matrix{}, err
	}
	if m.ColumnOrder() == nil {
		m.Groups = nil
	} else if toCol-fromCol < m.Cols {
		return Matrix{}, fmt.Errorf("columns %d to %d cannot be cut from a matrix whose groups (g_idx) are not sorted", fromCol, toCol)
	}
	if m.Layout != RowMajor {
		return m.transposedPart(fromRow, toRow, fromCol, toCol), nil
	}
	return m.view(fromRow, toRow, fromCol, toCol), nil
}

// PartUnits returns the multiples of rows and columns at which [Matrix.Part] can cut without splitting a byte, a
// word or a block. A block that spans the matrix's height or width is no obstacle, since every part gets its scale.
// PartUnits reads no data, and ignores Groups.
func (m Matrix) PartUnits() (rows, cols int) {
	rows, cols = 1, 1
	switch m.Format {
	case MXFP4, NVFP4:
		cols = 2
	case Int4:
		if cols = wordCodes; m.hasZeros() {
			rows = wordCodes
		}
	}
	if m.Format.plain() {
		return rows, cols
	}
	return withWholeBlocks(rows, m.Scales.BlockRows, m.Rows), withWholeBlocks(cols, m.Scales.BlockCols, m.Cols)
}

// withWholeBlocks returns the least multiple of unit that splits no block.
func withWholeBlocks(unit, block, length int) int {
	if block <= 0 || block >= length {
		return unit
	}
	multiple := block
	for multiple%unit != 0 {
		multiple += block
	}
	return multiple
}

func (m Matrix) checkCut(what string, from, to, length, unit int) error {
	if from < 0 || to <= from || to > length {
		return fmt.Errorf("a matrix of %d by %d has no %s %d to %d", m.Rows, m.Cols, what, from, to)
	}
	if from%unit != 0 || to%unit != 0 && to != length {
		return fmt.Errorf("%s %d to %d cannot be cut from a matrix of %d by %d in %s, only multiples of %d", what, from, to, m.Rows, m.Cols, m.Format, unit)
	}
	return nil
}

func (m Matrix) view(fromRow, toRow, fromCol, toCol int) Matrix {
	part := m
	if part.Rows, part.Cols = toRow-fromRow, toCol-fromCol; part.Cols < m.Cols {
		part.Pitch = max(m.Pitch, m.Cols)
	}
	rowBytes, blocks := m.Strides()
	part.Data = span{fromRow, toRow}.of(m.Data, rowBytes, span{m.bytesOf(fromCol), m.bytesOf(toCol)})
	if m.Format.plain() {
		return part
	}
	rows, across := span{fromRow, toRow}, span{fromCol, toCol}.in(m.Scales.BlockCols)
	size := m.Scales.Format.FloatBytes()
	part.Scales.Data = rows.in(m.Scales.BlockRows).of(m.Scales.Data, blocks*size, across.times(size))
	if m.Zeros != nil {
		part.Zeros = rows.in(wordCodes).of(m.Zeros, blocks*wordBytes, across.times(wordBytes))
	}
	return part
}

// compacted closes the gaps between the rows of a valid [RowMajor] matrix.
func (m Matrix) compacted() Matrix {
	rowBytes, blocks := m.Strides()
	m.Pitch, m.Data = 0, withoutGaps(m.Data, rowBytes, m.RowBytes())
	if m.Format.plain() {
		return m
	}
	_, across := m.Blocks()
	size := m.Scales.Format.FloatBytes()
	m.Scales.Data = withoutGaps(m.Scales.Data, blocks*size, across*size)
	m.Zeros = withoutGaps(m.Zeros, blocks*wordBytes, across*wordBytes)
	return m
}

func (m Matrix) transposedPart(fromRow, toRow, fromCol, toCol int) Matrix {
	rows, cols := span{fromRow, toRow}, span{fromCol, toCol}
	blocks, size := cols.in(m.Scales.BlockCols), m.Scales.Format.FloatBytes()
	// cut takes lines that have so many bytes for each word's worth of rows.
	cut := func(data []byte, lines span, bytes int) []byte {
		stride, own := m.Rows/wordCodes*bytes, rows.in(wordCodes).times(bytes)
		return withoutGaps(lines.of(data, stride, own), stride, own.to-own.from)
	}
	part := m
	part.Rows, part.Cols = toRow-fromRow, toCol-fromCol
	if m.Layout == AWQ {
		part.Data = cut(m.Data, cols, wordBytes)
	} else {
		part.Data = cut(m.Data, cols.in(wordCodes), wordCodes*wordBytes)
	}
	part.Scales.Data, part.Zeros = cut(m.Scales.Data, blocks, wordCodes*size), cut(m.Zeros, blocks, wordBytes)
	return part
}

// A span is the indices from up to to.
type span struct{ from, to int }

// in returns the units of the given size that s touches.
func (s span) in(unit int) span { return span{s.from / unit, ceilDiv(s.to, unit)} }

func (s span) times(size int) span { return span{s.from * size, s.to * size} }

// of views lines s of data, from the first of the given bytes in the first line to the last in the last.
func (s span) of(data []byte, stride int, bytes span) []byte {
	return data[s.from*stride+bytes.from : (s.to-1)*stride+bytes.to]
}

// withoutGaps joins the first size bytes of each line. It copies only if there are gaps.
func withoutGaps(data []byte, stride, size int) []byte {
	if stride == size || len(data) <= size {
		return data
	}
	joined := make([]byte, 0, ceilDiv(len(data), stride)*size)
	for first := 0; first < len(data); first += stride {
		joined = append(joined, data[first:][:size]...)
	}
	return joined
}

// holdsLines reports whether length bytes end exactly with the last line. Each line has size bytes.
func holdsLines(length, lines, stride, size int) bool {
	return length >= size && (length-size)%stride == 0 && (length-size)/stride == lines-1
}
