//go:build unix

package quant_test

import (
	"os"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/eaglet/eaglet/quant"
)

// unreadable returns memory that faults. While the test runs, a fault is a panic.
func unreadable(t *testing.T, size int) []byte {
	data, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(data)) })
	debug.SetPanicOnFault(true)
	return data
}

func TestARowMajorPartReadsNothing(t *testing.T) {
	eachMatrix(t, func(t *testing.T, m, _ quant.Matrix) {
		for _, data := range []*[]byte{&m.Data, &m.Scales.Data, &m.Scales.Global, &m.Zeros} {
			if *data != nil && m.Layout == quant.RowMajor {
				*data = unreadable(t, len(*data))
			}
		}
		for _, w := range windows(m) {
			require.NotPanics(t, func() { require.NoError(t, w.of(t, m).Check()) })
		}
	})
}

// Each line of codes has two pages, and only the part's can be read.
func TestATransposedPartReadsOnlyItsOwnWords(t *testing.T) {
	const cols = 8
	page := os.Getpagesize()
	for layout, rows := range map[quant.Layout]int{quant.AWQ: 4 * page, quant.GPTQ: page / 2} {
		m := quant.Matrix{
			Format: quant.Int4, Rows: rows, Cols: cols, Layout: layout, Data: unreadable(t, rows*cols/2), Zeros: make([]byte, rows/2),
			Scales: quant.Scales{Format: quant.F16, BlockRows: 1, BlockCols: cols, Data: make([]byte, 2*rows)},
		}
		for first := page; first < len(m.Data); first += 2 * page {
			require.NoError(t, unix.Mprotect(m.Data[first:][:page], unix.PROT_READ))
		}
		require.NotPanics(t, func() { floats(t, window{rows / 2, rows, 0, cols}.of(t, m)) })
	}
}
