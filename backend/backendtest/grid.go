package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/quant"
)

var nan = float32(math.NaN())

// A grid is a matrix on the host, row by row.
type grid struct {
	rows, cols int
	values     []float32
}

func filled(rows, cols int, value float32) grid {
	return grid{rows, cols, slices.Repeat([]float32{value}, rows*cols)}
}

func fill[T any](values []T, value T) {
	for i := range values {
		values[i] = value
	}
}

// interval returns the numbers from up to to.
func interval(from, to int) (numbers []int) {
	for i := from; i < to; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func (g grid) row(i int) []float32 { return g.values[i*g.cols:][:g.cols] }

func (g grid) slice(from, to int) grid {
	return grid{to - from, g.cols, g.values[from*g.cols : to*g.cols]}
}

func (g grid) gather(rows []int) grid {
	chosen := grid{cols: g.cols}
	for _, i := range rows {
		chosen.extend(g.slice(i, i+1))
	}
	return chosen
}

// extend puts the rows of more below g's.
func (g *grid) extend(more grid) {
	*g = grid{g.rows + more.rows, more.cols, append(g.values, more.values...)}
}

// beside returns g with the columns of more to its right.
func (g grid) beside(more grid) grid {
	wide := filled(more.rows, g.cols+more.cols, 0)
	for i := range more.rows {
		copy(wide.row(i), g.row(i))
		copy(wide.row(i)[g.cols:], more.row(i))
	}
	return wide
}

// rounded returns the values as a float format holds them.
func (g grid) rounded(format quant.Format) grid {
	data := make([]byte, len(g.values)*format.FloatBytes())
	must(quant.Encode(data, g.values, format))
	g.values = make([]float32, len(g.values))
	must(quant.Decode(g.values, data, format))
	return g
}

// matrix returns the values encoded in a float format.
func (g grid) matrix(format quant.Format) quant.Matrix {
	m, err := quant.FromFloats(g.values, g.cols, format)
	must(err)
	return m
}

func roundToBF16(values []float32) {
	copy(values, grid{1, len(values), values}.rounded(quant.BF16).values)
}

// A table is a matrix for the reference to work on.
type table [][]float64

func (g grid) table() table {
	t := make(table, g.rows)
	for i := range t {
		t[i] = make([]float64, g.cols)
		for j, value := range g.row(i) {
			t[i][j] = float64(value)
		}
	}
	return t
}

func (t table) transposed() table {
	columns := make(table, len(t[0]))
	for j := range columns {
		columns[j] = make([]float64, len(t))
		for i, row := range t {
			columns[j][i] = row[j]
		}
	}
	return columns
}

// An integerRule is [quant.RoundInt8] or [quant.RoundInt4].
type integerRule func(*[quant.Int8Group]float32) ([quant.Int8Group]int8, float32)

// roundedToIntegers returns each value's code times its group's scale, which is kept in scaleFormat.
func roundedToIntegers(g grid, round integerRule, scaleFormat quant.Format) table {
	t := g.table()
	for i, row := range t {
		for first := 0; first < g.cols; first += quant.Int8Group {
			var group [quant.Int8Group]float32
			count := copy(group[:], g.row(i)[first:])
			codes, scale := round(&group)
			scale = filled(1, 1, scale).rounded(scaleFormat).values[0]
			for j, code := range codes[:count] {
				row[first+j] = float64(code) * float64(scale)
			}
		}
	}
	return t
}
