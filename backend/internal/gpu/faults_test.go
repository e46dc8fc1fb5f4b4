package gpu_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/quant"
)

func TestMissingLibrary(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		path := filepath.Join(t.TempDir(), "absent.so")
		b, err := v.start(backend.GPUOptions{Library: path})
		require.Nil(t, b)
		require.ErrorIs(t, err, backend.ErrNoLibrary)
		if runtime.GOOS == "linux" {
			require.ErrorContains(t, err, path)
		}
		_, err = v.devices(path)
		require.ErrorIs(t, err, backend.ErrNoLibrary)
		for _, fraction := range []float64{-0.1, 1.1, math.NaN()} {
			_, err = v.start(backend.GPUOptions{Library: path, MemoryFraction: fraction})
			require.ErrorContains(t, err, "memory fraction")
		}
	})
}

// The variables name NVIDIA's stub and AMD's real runtime, on a machine without a card.
func TestRealLibrariesWithoutACard(t *testing.T) {
	// AMD's runtime needs a newer libstdc++ than the one that a stand-in may have loaded into this process.
	const alone = "EAGLET_TEST_ALONE"
	if os.Getenv(alone) == "" && os.Getenv("EAGLET_TEST_HIP_LIBRARY") != "" {
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
		command.Env = append(os.Environ(), alone+"=1")
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name()+"/hip")
		return
	}
	for i, want := range []error{backend.ErrNoLibrary, backend.ErrNoDevice} {
		t.Run(vendors[i].name, func(t *testing.T) {
			variable := "EAGLET_TEST_" + strings.ToUpper(vendors[i].name) + "_LIBRARY"
			if os.Getenv(variable) == "" {
				t.Skip("set " + variable)
			}
			_, err := vendors[i].start(backend.GPUOptions{Library: os.Getenv(variable)})
			require.ErrorIs(t, err, want)
			require.ErrorAs(t, err, new(*backend.DriverError))
		})
	}
}

func TestCardsThatCannotBeUsed(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		type refusal struct {
			card standin.Card
			want error
			text string
		}
		refusals := map[string][]refusal{
			"cuda": {
				{standin.Card{Major: 7, Minor: 5}, backend.ErrUnsupportedChip, "sm_75"},
				{standin.Card{DriverVersion: 11080}, backend.ErrOldDriver, "11.8"},
				{standin.Card{Major: 11, DriverVersion: 12040}, backend.ErrOldDriver, "12.9"},
			},
			"hip": {
				{standin.Card{Major: 11}, backend.ErrUnsupportedChip, "gfx110"},
				{standin.Card{DriverVersion: 60032831}, backend.ErrOldDriver, "6.0, and 6.1"},
			},
		}[v.name]
		for _, r := range append(refusals,
			refusal{standin.Card{Devices: -1}, backend.ErrNoDevice, "no device"},
			refusal{standin.Card{InitCode: driver.CodeNoDevice}, backend.ErrNoDevice, "no device"},
			refusal{standin.Card{InitCode: driver.CodeOldDriver}, backend.ErrOldDriver, v.symbols[driver.Init]},
		) {
			d := v.standIn(t)
			d.Configure(r.card)
			_, err := v.start(backend.GPUOptions{Library: d.Path})
			require.ErrorIs(t, err, r.want)
			require.ErrorContains(t, err, r.text)
			require.Zero(t, d.Live())
			if devices, err := v.devices(d.Path); err == nil {
				require.ErrorIs(t, devices[0].Unusable, r.want)
			} else {
				require.ErrorIs(t, err, r.want)
			}
		}
	})
}

// The stand-in refuses an image that was built for another chip.
func TestEachChipGetsItsKernels(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for chip, card := range map[string]map[string]standin.Card{
			"cuda": {
				"sm_80": {Major: 8}, "sm_86": {Major: 8, Minor: 6}, "sm_87": {Major: 8, Minor: 7}, "sm_89": {Major: 8, Minor: 9}, "sm_90": {Major: 9},
				"sm_100": {Major: 10}, "sm_103": {Major: 10, Minor: 3}, "sm_110": {Major: 11}, "sm_121": {Major: 12, Minor: 1},
			},
			"hip": {"gfx942": {Major: 9, Minor: 4}, "gfx950": {Major: 9, Minor: 5}},
		}[v.name] {
			d := v.standIn(t)
			card.Devices, card.Memory = 3, 64<<20
			d.Configure(card)
			devices, err := v.devices(d.Path)
			require.NoError(t, err)
			require.Len(t, devices, 3)
			require.NotEmpty(t, devices[2].Name)
			require.Equal(t, backend.GPU{Name: devices[2].Name, Chip: chip, Memory: card.Memory}, devices[2])

			_, err = v.start(backend.GPUOptions{Library: d.Path, Device: 3})
			require.ErrorIs(t, err, backend.ErrNoDevice)
			b := v.openOn(t, d, backend.GPUOptions{Device: 2, PlainKernels: true})
			require.Contains(t, b.Name(), chip)
			require.Equal(t, chip != "sm_110", strings.HasPrefix(string(d.Image()), "\x7fELF"), chip)
			require.NoError(t, check(t, b, "^Copy"))
		}
	})
}

func TestACardWithTooLittleFree(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		v.openOn(t, d, backend.GPUOptions{MemoryFraction: 0.75})
		_, err := v.start(backend.GPUOptions{Library: d.Path, MemoryFraction: 0.5})
		var full *backend.MemoryError
		require.ErrorAs(t, err, &full)
		require.Equal(t, backend.MemoryError{Needed: 128 << 20, Free: 64 << 20}, *full)

		d.FailNext(v.symbols[driver.Alloc], driver.CodeOutOfMemory)
		_, err = v.start(backend.GPUOptions{Library: d.Path})
		require.ErrorAs(t, err, &full)
		require.Contains(t, v.openOn(t, d, backend.GPUOptions{}).Name(), "0.1 GB claimed")
	})
}

// exercise makes every call that a backend in use does.
func exercise(ctx context.Context, b backend.Backend) error {
	m := quant.Matrix{Format: quant.F32, Rows: 768, Cols: 1024, Data: make([]byte, 3<<20)}
	if _, err := b.Load(m, backend.LoadOptions{}); err != nil {
		return err
	}
	x := b.Alloc(1, 4)
	for range 3 {
		for range 4 {
			b.Write(x, ramp(4))
		}
		if err := b.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

var capturing = []driver.Function{driver.BeginCapture, driver.EndCapture, driver.Instantiate, driver.DestroyGraph}

func TestAFailedCaptureFallsBackAndSaysSo(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for _, f := range capturing {
			d := v.standIn(t)
			d.Configure(standin.Card{Memory: 32 << 20})
			d.FailNext(v.symbols[f], driver.CodeOutOfMemory)
			var log bytes.Buffer
			b, err := v.start(backend.GPUOptions{Library: d.Path, PlainKernels: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			require.NoError(t, err)
			require.NoError(t, check(t, b, "^Copy"))
			require.Contains(t, b.Name(), "single launches replace graphs")
			require.Contains(t, log.String(), v.symbols[f])
			require.Zero(t, d.Calls(v.symbols[driver.LaunchGraph]))
			require.NoError(t, b.Close())
			require.True(t, f == driver.DestroyGraph || d.Live() == 0)
		}
	})
}

func TestEveryFailedCallIsReportedAndLeaksNothing(t *testing.T) {
	const code = 719
	closing := map[driver.Function]bool{
		driver.ReleaseContext: true, driver.Free: true, driver.FreeHost: true, driver.DestroyStream: true, driver.DestroyEvent: true,
		driver.UnloadModule: true, driver.DestroyInstance: true,
	}
	eachVendor(t, func(t *testing.T, v vendor) {
		for i, symbol := range v.symbols {
			f := driver.Function(i)
			if symbol == "" || f == driver.ErrorName || f == driver.ErrorNameResult || f == driver.ElapsedTime || slices.Contains(capturing, f) {
				continue
			}
			d := v.standIn(t)
			d.Configure(standin.Card{Memory: 32 << 20})
			d.FailNext(symbol, code)
			b, err := v.start(backend.GPUOptions{Library: d.Path, PlainKernels: true})
			if err == nil {
				if err = exercise(t.Context(), b); err == nil {
					err = b.Close()
				} else {
					require.EqualError(t, b.Sync(t.Context()), err.Error(), "the failure must last")
					require.NoError(t, b.Close())
				}
			}
			var failure *backend.DriverError
			require.ErrorAs(t, err, &failure, symbol)
			require.Equal(t, []any{symbol, code, f == driver.Launch}, []any{failure.Call, failure.Code, failure.Kernel == "eaglet_copy"})
			require.True(t, closing[f] || d.Live() == 0, "%s leaves %d", symbol, d.Live())
		}
	})
}

func TestAClosedBackendOnlyFails(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{})
		w, err := b.Load(floats(t, ramp(16), 4, quant.F32), backend.LoadOptions{})
		require.NoError(t, err)
		x := b.Alloc(1, 4)
		require.NoError(t, exercise(t.Context(), b))
		b.Embed(x, w, []int{1})
		require.NoError(t, b.Close())
		require.Zero(t, d.Live())

		b.Embed(x, w, []int{1})
		b.Write(x, ramp(4))
		require.ErrorContains(t, b.Read(t.Context(), x, ramp(4)), "closed")
		require.ErrorContains(t, exercise(t.Context(), b), "closed")
		b.Free(x)
		w.Release()
		require.ErrorContains(t, b.Sync(t.Context()), "closed")
	})
}

// The stand-in keeps the current card with the thread, as drivers do.
func TestGoroutinesShareTwoCards(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		d.Configure(standin.Card{Devices: 2, Memory: 32 << 20})
		cards := []backend.Backend{v.openOn(t, d, backend.GPUOptions{}), v.openOn(t, d, backend.GPUOptions{Device: 1})}
		var group sync.WaitGroup
		for worker := range 8 {
			group.Go(func() {
				for turn := range 50 {
					b, want, got := cards[(worker+turn)%2], []float32{float32(worker), float32(turn)}, make([]float32, 2)
					b.Lock()
					x := b.Alloc(1, 2)
					for range 4 {
						b.Write(x, want)
						runtime.Gosched()
					}
					assert.NoError(t, b.Read(t.Context(), x, got))
					b.Free(x)
					b.Unlock()
					assert.Equal(t, want, got)
				}
			})
		}
		group.Wait()
	})
}
