package backend_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

// counting is a buffer whose every value is its own index.
type counting int

func (c counting) Len() int { return int(c) }

var threeByFour = backend.Tensor{Buffer: counting(12), Rows: 3, Cols: 4, Stride: 4}

func rowsOf(t backend.Tensor) [][]int {
	rows := make([][]int, t.Rows)
	for r := range rows {
		for c := range t.Cols {
			rows[r] = append(rows[r], t.Offset+r*t.Stride+c)
		}
	}
	return rows
}

func TestViews(t *testing.T) {
	m := threeByFour
	for name, test := range map[string]struct {
		view backend.Tensor
		want [][]int
	}{
		"rows":             {m.Slice(1, 3), [][]int{{4, 5, 6, 7}, {8, 9, 10, 11}}},
		"no rows":          {m.Slice(3, 3), [][]int{}},
		"columns":          {m.Columns(2, 4), [][]int{{2, 3}, {6, 7}, {10, 11}}},
		"rows of columns":  {m.Columns(1, 4).Slice(1, 3).Columns(1, 2), [][]int{{6}, {10}}},
		"longer rows":      {m.Reshape(6), [][]int{{0, 1, 2, 3, 4, 5}, {6, 7, 8, 9, 10, 11}}},
		"heads of a row":   {m.Slice(2, 3).Reshape(2), [][]int{{8, 9}, {10, 11}}},
		"columns of heads": {m.Slice(0, 2).Reshape(2).Columns(1, 2), [][]int{{1}, {3}, {5}, {7}}},
		"heads of no rows": {m.Slice(1, 1).Reshape(2), [][]int{}},
	} {
		require.Equal(t, test.want, rowsOf(test.view), name)
		require.Equal(t, m.Buffer, test.view.Buffer, name)
	}
}

func TestImpossibleViewsHaveNoBuffer(t *testing.T) {
	m := threeByFour
	for i, view := range []backend.Tensor{
		m.Slice(-1, 2), m.Slice(2, 1), m.Slice(0, 4), m.Slice(0, 2).Slice(1, 3),
		m.Columns(-1, 2), m.Columns(2, 1), m.Columns(0, 5), m.Columns(0, 2).Columns(1, 3),
		m.Reshape(0), m.Reshape(-4), m.Reshape(5), m.Columns(0, 2).Reshape(3),
		m.Slice(0, 4).Slice(0, 0).Columns(0, 0).Reshape(2),
	} {
		require.Nil(t, view.Buffer, "view %d", i)
	}
}

var errNoBuffer = errors.New("no buffer")

// reader is a backend that can only read counting buffers.
type reader struct{ backend.Backend }

func (reader) Read(_ context.Context, src backend.Tensor, values []float32) error {
	if src.Buffer == nil {
		return errNoBuffer
	}
	for i, value := range rowsOf(src)[0] {
		values[i] = float32(value)
	}
	return nil
}

func TestHandle(t *testing.T) {
	h := backend.Handle{Backend: reader{}, Tensor: threeByFour.Columns(1, 3)}
	rows, width := h.Shape()
	require.Equal(t, []int{3, 2}, []int{rows, width})

	row := make([]float32, width)
	require.NoError(t, h.Read(t.Context(), 2, row))
	require.Equal(t, []float32{9, 10}, row)
	require.ErrorIs(t, h.Read(t.Context(), 3, row), errNoBuffer)
	require.ErrorIs(t, h.Read(t.Context(), -1, row), errNoBuffer)

	b, tensor := backend.Resident(h).Resident()
	require.Equal(t, h, backend.Handle{Backend: b, Tensor: tensor})
}
