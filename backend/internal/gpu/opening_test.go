package gpu_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/internal/dynlib"
)

func TestLibrariesInCSeeTheirVariablesOrTheUsers(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("drivers load only on Linux")
	}
	var getenv func(string) string
	require.NoError(t, dynlib.Bind("libc.so.6", map[string]any{"getenv": &getenv}))
	start := func() {
		_, err := hip.Devices(filepath.Join(t.TempDir(), "absent.so"))
		require.ErrorIs(t, err, backend.ErrNoLibrary)
	}
	for name, want := range map[string]string{"HSA_NO_SCRATCH_RECLAIM": "1", "NCCL_GRAPH_REGISTER": "0"} {
		t.Setenv(name, "the user's")
		start()
		require.Equal(t, "the user's", getenv(name))
		require.NoError(t, os.Unsetenv(name))
		require.Empty(t, getenv(name))
		start()
		require.Equal(t, want, getenv(name))
	}
}

// A driver that loads lazily refuses an image only when it is asked for a kernel.
func TestARefusedCubinFallsBackToPTX(t *testing.T) {
	t.Parallel()
	for _, f := range []driver.Function{driver.LoadModule, driver.FindKernel} {
		for _, code := range []int{driver.CodeInvalidImage, driver.CodeNoBinaryForChip, driver.CodeInvalidSource} {
			d := standin.CUDA(t)
			d.FailNext(driver.CUDA[f], code)
			var log bytes.Buffer
			b := vendors[0].openOn(t, d, backend.GPUOptions{PlainKernels: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			require.NotContains(t, string(d.Image()), "\x7fELF")
			require.Contains(t, log.String(), driver.CUDA[f])
			copier(t, b, 2)(1, 4)
		}
	}
	d := standin.CUDA(t)
	d.Configure(standin.Card{DriverVersion: 12040})
	d.FailNext(driver.CUDA[driver.LoadModule], driver.CodeNoBinaryForChip)
	_, err := cuda.New(backend.GPUOptions{Library: d.Path})
	require.ErrorContains(t, err, "NO_BINARY_FOR_GPU", "this driver is too old for the PTX")
	require.Equal(t, 1, d.Calls(driver.CUDA[driver.LoadModule]))
	require.Zero(t, d.Live())
}
