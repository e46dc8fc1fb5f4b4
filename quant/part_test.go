package quant_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/quant"
)

type window struct{ fromRow, toRow, fromCol, toCol int }

func (w window) part(m quant.Matrix) (quant.Matrix, error) {
	return m.Part(w.fromRow, w.toRow, w.fromCol, w.toCol)
}

func (w window) of(t *testing.T, m quant.Matrix) quant.Matrix {
	part, err := w.part(m)
	require.NoError(t, err, "%+v", w)
	return part
}

func (w window) values(whole []float32, cols int) (values []float32) {
	for n := w.fromRow; n < w.toRow; n++ {
		values = append(values, whole[n*cols:][w.fromCol:w.toCol]...)
	}
	return values
}

// windows cuts m at its ends, and at the first, second and last multiples of its units.
func windows(m quant.Matrix) (all []window) {
	runs := func(length, unit int) (runs [][2]int) {
		bounds := []int{0, min(unit, length), min(2*unit, length), (length - 1) / unit * unit, length}
		slices.Sort(bounds)
		bounds = slices.Compact(bounds)
		for i, from := range bounds {
			for _, to := range bounds[i+1:] {
				runs = append(runs, [2]int{from, to})
			}
		}
		return runs
	}
	rowUnit, colUnit := m.PartUnits()
	if m.ColumnOrder() != nil {
		colUnit = m.Cols
	}
	for _, rows := range runs(m.Rows, rowUnit) {
		for _, cols := range runs(m.Cols, colUnit) {
			all = append(all, window{rows[0], rows[1], cols[0], cols[1]})
		}
	}
	return all
}

// eachMatrix runs test on each of the makers' matrices, with the values that they give for it.
func eachMatrix(t *testing.T, test func(t *testing.T, m, want quant.Matrix)) {
	eachCase(t, "weight", 19, func(t *testing.T, c makersCase) {
		m, err := c.matrix()
		require.NoError(t, err)
		test(t, m, c.weight)
	})
	for _, format := range []quant.Format{quant.F32, quant.F16, quant.BF16} {
		m, err := quant.FromFloats(gaussianWeights(5*7), 7, format)
		require.NoError(t, err)
		t.Run(string(format), func(t *testing.T) { test(t, m, m) })
	}
}

func makersMatrix(t *testing.T, name string) quant.Matrix {
	m, err := readCase(t, name).matrix()
	require.NoError(t, err)
	return m
}

func heldBytes(m quant.Matrix) int64 {
	return int64(len(m.Data) + len(m.Scales.Data) + len(m.Scales.Global) + len(m.Zeros))
}

func TestPartsAreWindowsOfTheMakers(t *testing.T) {
	eachMatrix(t, func(t *testing.T, m, want quant.Matrix) {
		oracle := floats(t, want)
		require.Greater(t, len(windows(m)), 1)
		for _, w := range windows(m) {
			part := w.of(t, m)
			values := floats(t, part)
			rounded, err := quant.FromFloats(values, part.Cols, want.Format)
			require.NoError(t, err)
			require.True(t, slices.Equal(w.values(oracle, m.Cols), floats(t, rounded)), "%+v", w)
			require.Equal(t, max(slices.Max(values), -slices.Min(values)), part.Largest(), "%+v", w)
		}
	})
}

func TestSlicesOfAPartAreCompact(t *testing.T) {
	eachMatrix(t, func(t *testing.T, m, _ quant.Matrix) {
		for _, w := range windows(m) {
			part := w.of(t, m)
			compact := part.Slice(0, part.Rows)
			require.Zero(t, compact.Pitch)
			require.Equal(t, heldBytes(compact), part.Size(), "%+v", w)
			if from, _ := m.PartUnits(); from < part.Rows {
				require.True(t, slices.Equal(floats(t, compact)[from*part.Cols:], floats(t, part.Slice(from, part.Rows))), "%+v", w)
			}
			if part.Pitch != 0 {
				values, row := floats(t, compact), make([]float32, part.Cols)
				part.Row(row, part.Rows-1)
				require.Equal(t, values[len(values)-part.Cols:], row, "%+v", w)
			}
		}
	})
}

func TestRowMajorPartsAreViews(t *testing.T) {
	eachMatrix(t, func(t *testing.T, m, _ quant.Matrix) {
		var parts []quant.Matrix
		for _, w := range windows(m) {
			part := w.of(t, m)
			if m.Layout == quant.RowMajor && part.Cols < m.Cols {
				require.Equal(t, m.Cols, part.Pitch)
			} else {
				require.Zero(t, part.Pitch)
			}
			require.Equal(t, m.ColumnOrder() != nil, part.Groups != nil, "only groups that are not sorted stay")
			if m.Layout == quant.RowMajor || part.Rows == m.Rows {
				parts = append(parts, part)
			}
		}
		slicesOf := func(m quant.Matrix) [][]byte { return [][]byte{m.Data, m.Scales.Data, m.Scales.Global, m.Zeros} }
		const mark = 0xa5
		for _, data := range slicesOf(m) {
			copy(data, slices.Repeat([]byte{mark}, len(data)))
		}
		for _, part := range parts {
			require.False(t, slices.ContainsFunc(slices.Concat(slicesOf(part)...), func(b byte) bool { return b != mark }))
		}
	})
}

func TestPartUnits(t *testing.T) {
	for _, test := range []struct {
		name       string
		m          quant.Matrix
		block      [2]int
		rows, cols int
	}{
		{"floats", quant.Matrix{Format: quant.BF16}, [2]int{}, 1, 1},
		{"FP8 by tensor", quant.Matrix{Format: quant.FP8}, [2]int{512, 1024}, 1, 1},
		{"FP8 by row", quant.Matrix{Format: quant.FP8}, [2]int{1, 1024}, 1, 1},
		{"FP8 by block", quant.Matrix{Format: quant.FP8}, [2]int{128, 64}, 128, 64},
		{"MXFP4", quant.Matrix{Format: quant.MXFP4}, [2]int{1, 32}, 1, 32},
		{"FP4 by row", quant.Matrix{Format: quant.NVFP4}, [2]int{1, 1024}, 1, 2},
		{"Int4 by row", quant.Matrix{Format: quant.Int4}, [2]int{1, 1024}, 1, 8},
		{"Int4 in blocks that split words", quant.Matrix{Format: quant.Int4}, [2]int{1, 12}, 1, 24},
		{"Int4 with zeros", quant.Matrix{Format: quant.Int4, Zeros: []byte{}}, [2]int{1, 32}, 8, 32},
		{"AWQ", quant.Matrix{Format: quant.Int4, Layout: quant.AWQ}, [2]int{1, 128}, 8, 128},
		{"no blocks", quant.Matrix{Format: quant.FP8}, [2]int{}, 1, 1},
	} {
		m := test.m
		m.Rows, m.Cols, m.Scales.BlockRows, m.Scales.BlockCols = 512, 1024, test.block[0], test.block[1]
		rows, cols := m.PartUnits()
		require.Equal(t, []int{test.rows, test.cols}, []int{rows, cols}, test.name)
	}
}

func TestPartRefusals(t *testing.T) {
	eachMatrix(t, func(t *testing.T, m, _ quant.Matrix) {
		refused := map[window]string{
			{-1, m.Rows, 0, m.Cols}: "has no rows", {0, m.Rows + 1, 0, m.Cols}: "has no rows", {0, 0, 0, m.Cols}: "has no rows",
			{0, m.Rows, -1, m.Cols}: "has no columns", {0, m.Rows, 0, m.Cols + 1}: "has no columns", {0, m.Rows, m.Cols, 0}: "has no columns",
		}
		rows, cols := m.PartUnits()
		if complaint := fmt.Sprint("only multiples of ", rows); rows > 1 {
			refused[window{rows / 2, m.Rows, 0, m.Cols}], refused[window{0, rows - 1, 0, m.Cols}] = complaint, complaint
		}
		if complaint := fmt.Sprint("only multiples of ", cols); cols > 1 {
			refused[window{0, m.Rows, cols / 2, m.Cols}], refused[window{0, m.Rows, 0, cols - 1}] = complaint, complaint
		}
		for w, complaint := range refused {
			_, err := w.part(m)
			require.ErrorContains(t, err, complaint, "%+v", w)
		}
		m.Data = m.Data[1:]
		_, err := m.Part(0, m.Rows, 0, m.Cols)
		require.ErrorContains(t, err, "do not hold")
	})
}

func TestOnlySortedGroupsAllowACutOfColumns(t *testing.T) {
	for _, name := range []string{"ct-int4-actorder", "gptq-actorder"} {
		m := makersMatrix(t, name)
		w := window{0, m.Rows, m.Scales.BlockCols, m.Cols}
		_, err := w.part(m)
		require.ErrorContains(t, err, "g_idx", name)

		m.Groups = nil
		for col := range m.Cols {
			m.Groups = binary.LittleEndian.AppendUint32(m.Groups, uint32(col/m.Scales.BlockCols))
		}
		require.Equal(t, w.values(floats(t, m), m.Cols), floats(t, w.of(t, m)), name)
	}
}

func TestMisshapenPitches(t *testing.T) {
	m := makersMatrix(t, "ct-int4-asymmetric")
	valid := window{0, m.Rows, 0, m.Scales.BlockCols}.of(t, m)
	for name, spoil := range map[string]func(m *quant.Matrix){
		"none":             func(m *quant.Matrix) { m.Pitch = 0 },
		"negative":         func(m *quant.Matrix) { m.Pitch = -m.Pitch },
		"under a row":      func(m *quant.Matrix) { m.Pitch = m.Cols - 1 },
		"too wide":         func(m *quant.Matrix) { m.Pitch += 8 },
		"overflowing":      func(m *quant.Matrix) { m.Pitch = math.MaxInt },
		"a layout":         func(m *quant.Matrix) { m.Layout = quant.AWQ },
		"groups":           func(m *quant.Matrix) { m.Groups = make([]byte, 4*m.Cols) },
		"short codes":      func(m *quant.Matrix) { m.Data = m.Data[4:] },
		"short scales":     func(m *quant.Matrix) { m.Scales.Data = m.Scales.Data[4:] },
		"short zeros":      func(m *quant.Matrix) { m.Zeros = m.Zeros[4:] },
		"whole last codes": func(part *quant.Matrix) { part.Data = m.Data },
		"whole last scale": func(part *quant.Matrix) { part.Scales.Data = m.Scales.Data },
		"whole last zeros": func(part *quant.Matrix) { part.Zeros = m.Zeros },
	} {
		part := valid
		spoil(&part)
		require.Error(t, part.Check(), name)
	}
}

func TestAPartIsQuantizedAndExportedAsItsCopyIs(t *testing.T) {
	const rows, cols = 5, 128
	values, w := gaussianWeights(rows*cols), window{1, 4, 32, 96}
	source, err := quant.FromFloats(values, cols, quant.BF16)
	require.NoError(t, err)
	for format := range gaussianErrors {
		opts := quant.QuantizeOptions{Format: format}
		got, err := quant.Quantize(w.of(t, source), opts)
		require.NoError(t, err)
		require.Equal(t, quantizeValues(t, w.values(values, cols), 64, quant.BF16, opts), got, format)

		whole := quantizeValues(t, values, cols, quant.BF16, opts)
		stored := readBack(t, w.of(t, whole))
		require.Equal(t, w.values(floats(t, whole), cols), floats(t, stored), format)
	}
}

func TestSizeNeedsNoData(t *testing.T) {
	const rows, cols = 1 << 20, 1 << 13
	const values = int64(rows) * cols
	for _, test := range []struct {
		m    quant.Matrix
		want int64
	}{
		{quant.Matrix{Format: quant.BF16, Pitch: 2 * cols}, 2 * values},
		{quant.Matrix{Format: quant.Int8, Scales: quant.Scales{Format: quant.F16, BlockRows: 1, BlockCols: 32}}, values + values/16},
		{makersMatrix(t, "ct-mxfp4"), values/2 + values/32},
		{makersMatrix(t, "modelopt-nvfp4"), values/2 + values/16 + 4},
		{quant.Matrix{Format: quant.FP8, Scales: quant.Scales{Format: quant.F32, BlockRows: 128, BlockCols: 128}}, values + values/4096},
		{quant.Matrix{Format: quant.Int4, Layout: quant.AWQ, Scales: quant.Scales{Format: quant.F16, BlockRows: 1, BlockCols: 128}}, values/2 + values/64 + values/256},
	} {
		test.m.Rows, test.m.Cols = rows, cols
		require.Equal(t, test.want, test.m.Size(), test.m.Format)
	}
}
