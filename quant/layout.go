package quant

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
)

// A Layout says how an Int4 matrix lies in memory. N counts rows, K columns and G
// the scales in a row; a word is eight nibbles.
type Layout int

const (
	// RowMajor has scales [N, G], and zero points [N/8, G] in words that run down the rows.
	RowMajor Layout = iota
	// AWQ has words [K, N/8] and zero points [G, N/8], each word holding rows 0, 2,
	// 4, 6, 1, 3, 5 and 7 of its eight. Scales are [G, N].
	AWQ
	// GPTQv2 has words [K/8, N], zero points [G, N/8] and scales [G, N].
	GPTQv2
	// GPTQ is GPTQv2 with 0x11111111 subtracted from each word of zero points.
	GPTQ
)

const wordCodes, wordBytes, middleCode = 8, 4, 8

func (m *Matrix) hasZeros() bool { return m.Zeros != nil || m.Layout != RowMajor }

func (m Matrix) checkInt4() error {
	_, across := m.Blocks()
	if m.Layout < RowMajor || m.Layout > GPTQ || m.Layout != RowMajor && (m.Rows%wordCodes != 0 || m.Cols%wordCodes != 0) {
		return fmt.Errorf("a matrix of %d by %d cannot have layout %d", m.Rows, m.Cols, m.Layout)
	}
	if _, stride := m.Strides(); m.hasZeros() && !holdsLines(len(m.Zeros), ceilDiv(m.Rows, wordCodes), wordBytes*stride, wordBytes*across) {
		return fmt.Errorf("%d bytes do not hold %d by %d zero points", len(m.Zeros), m.Rows, across)
	}
	if m.Groups == nil {
		return nil
	}
	if len(m.Groups) != 4*m.Cols {
		return fmt.Errorf("%d bytes do not hold the groups of %d columns", len(m.Groups), m.Cols)
	}
	sizes := make([]int, across)
	for col := range m.Cols {
		group := int(word(m.Groups, col))
		if group >= across || sizes[group] == min(m.Scales.BlockCols, m.Cols-group*m.Scales.BlockCols) {
			return fmt.Errorf("column %d is in group %d, which is full or does not exist", col, int32(group))
		}
		sizes[group]++
	}
	return nil
}

// ColumnOrder lists the columns by group, or returns nil if they already lie so.
func (m Matrix) ColumnOrder() []int {
	byGroup := func(a, b int) int { return cmp.Compare(word(m.Groups, a), word(m.Groups, b)) }
	order := make([]int, len(m.Groups)/4)
	for i := range order {
		order[i] = i
	}
	if slices.IsSortedFunc(order, byGroup) {
		return nil
	}
	slices.SortStableFunc(order, byGroup)
	return order
}

// Slice returns the rows in [from, to) of a valid matrix. The result is in the [RowMajor] layout, without Pitch or
// Groups, and its columns are in [Matrix.ColumnOrder]. Only what must be rearranged is copied.
//
// from must be the first row of a block and, if there are Zeros, a multiple of 8. Slice checks nothing and may
// panic; [Matrix.Part] checks.
func (m Matrix) Slice(from, to int) Matrix {
	if m.Pitch != 0 && from < to {
		return m.view(from, to, 0, m.Cols).compacted()
	}
	part := m
	part.Rows, part.Pitch, part.Layout, part.Groups = to-from, 0, RowMajor, nil
	part.Data = m.Data[from*m.RowBytes() : to*m.RowBytes()]
	if m.Format.plain() {
		return part
	}
	s := m.Scales
	_, across := m.Blocks()
	if m.Layout != RowMajor {
		part.Data, part.Scales.Data, part.Zeros = m.transposeCodes(from, to), m.transposeScales(from, to), m.transposeZeros(from, to)
	} else {
		rowBytes := across * s.Format.FloatBytes()
		if part.Scales.Data = s.Data[from/s.BlockRows*rowBytes : ceilDiv(to, s.BlockRows)*rowBytes]; m.Zeros != nil {
			part.Zeros = m.Zeros[from/wordCodes*4*across : ceilDiv(to, wordCodes)*4*across]
		}
	}
	if order := m.ColumnOrder(); order != nil {
		part.Data = part.reordered(order)
	}
	return part
}

func (m Matrix) reordered(order []int) []byte {
	codes := make([]byte, len(m.Data))
	for start := 0; start < len(codes); start += m.RowBytes() {
		for i, col := range order {
			putNibble(codes[start:], i, nibble(m.Data[start:], col))
		}
	}
	return codes
}

func (m Matrix) transposeCodes(from, to int) []byte {
	across := m.Cols / wordCodes
	codes := make([]byte, 4*ceilDiv(to-from, wordCodes)*wordCodes*across)
	for k := range across {
		for n := from; n < to; n += wordCodes {
			var words [wordCodes]uint32
			if m.Layout == AWQ {
				for i := range words {
					words[i] = fromAWQOrder(word(m.Data, ((k*wordCodes+i)*m.Rows+n)/wordCodes))
				}
				transposeNibbles(&words)
			} else {
				for i := range words {
					words[i] = word(m.Data, k*m.Rows+n+i)
				}
			}
			for i, w := range &words {
				binary.LittleEndian.PutUint32(codes[4*((n-from+i)*across+k):], w)
			}
		}
	}
	return codes[:4*(to-from)*across]
}

func (m Matrix) transposeScales(from, to int) []byte {
	_, across := m.Blocks()
	size := m.Scales.Format.FloatBytes()
	scales := make([]byte, 0, (to-from)*across*size)
	for n := from; n < to; n++ {
		for block := range across {
			scales = append(scales, m.Scales.Data[(block*m.Rows+n)*size:][:size]...)
		}
	}
	return scales
}

func (m Matrix) transposeZeros(from, to int) (zeros []byte) {
	_, across := m.Blocks()
	for n := from; n < to; n += wordCodes {
		for block := range across {
			w := word(m.Zeros, (block*m.Rows+n)/wordCodes)
			switch m.Layout {
			case AWQ:
				w = fromAWQOrder(w)
			case GPTQ:
				w += 0x11111111
			}
			zeros = binary.LittleEndian.AppendUint32(zeros, w)
		}
	}
	return zeros
}

// fromAWQOrder interleaves a word's low four nibbles with its high four.
func fromAWQOrder(w uint32) uint32 {
	swapped := (w>>8 ^ w) & 0x0000ff00
	w ^= swapped | swapped<<8
	swapped = (w>>4 ^ w) & 0x00f000f0
	return w ^ (swapped | swapped<<4)
}

// transposeNibbles swaps nibble j of word i with nibble i of word j.
func transposeNibbles(words *[wordCodes]uint32) {
	for step, mask := range [...]uint32{0x0f0f0f0f, 0x00ff00ff, 0x0000ffff} {
		gap := 1 << step
		for i := 0; i < wordCodes; i = (i + gap + 1) &^ gap {
			swapped := (words[i]>>(4*gap) ^ words[i+gap]) & mask
			words[i], words[i+gap] = words[i]^swapped<<(4*gap), words[i+gap]^swapped
		}
	}
}

func word(data []byte, i int) uint32 { return binary.LittleEndian.Uint32(data[4*i:]) }
