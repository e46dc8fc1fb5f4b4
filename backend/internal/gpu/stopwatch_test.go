package gpu_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu"
)

// On a stand-in each kernel takes a microsecond.
func TestEachKernelIsTimedWhileAskedFor(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const rows = 21
		b := v.openOn(t, v.standIn(t), backend.GPUOptions{}).(*gpu.Backend)
		x, sum := b.Alloc(rows, 1), b.Alloc(1, 1)
		var names []string
		for pass := range 5 { // the timed one has a graph by then
			b.Write(sum, []float32{0})
			if pass == 3 {
				b.TimeKernels(func(name string, seconds float64) {
					require.InEpsilon(t, 1e-6, seconds, 1e-3)
					names = append(names, name)
				})
			}
			for row := range rows {
				b.Write(x.Slice(row, row+1), []float32{float32(pass)})
			}
			b.Sum(sum, x, true)
			require.Equal(t, []float32{float32(pass * rows)}, read(t, b, sum))
			b.TimeKernels(nil)
		}
		require.Equal(t, append(slices.Repeat([]string{"copy"}, rows), "sum", "copy"), names)
	})
}
