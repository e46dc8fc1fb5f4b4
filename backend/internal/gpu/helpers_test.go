package gpu_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/quant"
)

type vendor struct {
	name    string
	symbols *driver.Symbols
	standIn func(testing.TB, ...standin.Edit) *standin.Driver
	start   func(backend.GPUOptions) (backend.Backend, error)
	devices func(library string) ([]backend.GPU, error)
}

var vendors = []vendor{
	{"cuda", &driver.CUDA, standin.CUDA, cuda.New, cuda.Devices},
	{"hip", &driver.HIP, standin.HIP, hip.New, hip.Devices},
}

func eachVendor(t *testing.T, test func(t *testing.T, v vendor)) {
	t.Parallel()
	for _, v := range vendors {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			test(t, v)
		})
	}
}

// open uses a real card if EAGLET_TEST_GPU names the vendor, and otherwise a stand-in.
func (v vendor) open(t *testing.T, opts backend.GPUOptions) backend.Backend {
	t.Helper()
	if os.Getenv("EAGLET_TEST_GPU") != v.name {
		d := v.standIn(t)
		d.Configure(standin.Card{Memory: 512 << 20})
		return v.openOn(t, d, opts)
	}
	opts.MemoryFraction = 0.02 // tests run side by side
	b, err := v.start(opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	require.NotContains(t, b.Name(), "replace")
	return b
}

// openOn also checks that no kernel was replaced, and that Close gives everything back.
func (v vendor) openOn(t *testing.T, d *standin.Driver, opts backend.GPUOptions) backend.Backend {
	t.Helper()
	b := v.openFaulty(t, d, opts)
	require.NotContains(t, b.Name(), "replace")
	return b
}

func (v vendor) openFaulty(t *testing.T, d *standin.Driver, opts backend.GPUOptions) backend.Backend {
	t.Helper()
	opts.Library = d.Path
	first := d.Live() == 0 // and so the last to close
	b, err := v.start(opts)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, b.Close())
		if first {
			require.Zero(t, d.Live())
		}
	})
	return b
}

// calls returns a function that gives the calls of each function since now.
func (v vendor) calls(d *standin.Driver) func(driver.Function) int {
	before := make(map[driver.Function]int)
	for f, symbol := range v.symbols {
		if symbol != "" {
			before[driver.Function(f)] = d.Calls(symbol)
		}
	}
	return func(f driver.Function) int { return d.Calls(v.symbols[f]) - before[f] }
}

// ramp returns small whole numbers, which every float format holds exactly.
func ramp(count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(i%251 - 125)
	}
	return values
}

func floats(t *testing.T, values []float32, cols int, format quant.Format) quant.Matrix {
	m, err := quant.FromFloats(values, cols, format)
	require.NoError(t, err)
	return m
}

func read(t *testing.T, b backend.Backend, src backend.Tensor) []float32 {
	t.Helper()
	values := make([]float32, src.Rows*src.Cols)
	require.NoError(t, b.Read(t.Context(), src, values))
	return values
}
