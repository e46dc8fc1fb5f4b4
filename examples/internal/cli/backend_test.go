package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

type fakeCard struct {
	backend.Backend
	name string
	opts backend.GPUOptions
}

func (c fakeCard) Name() string { return c.name }
func (fakeCard) Close() error   { return nil }

func fakeVendor(name string, err error) vendor {
	return vendor{name, func(opts backend.GPUOptions) (backend.Backend, error) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return fakeCard{name: name, opts: opts}, nil
	}}
}

func TestBackendChoice(t *testing.T) {
	missing := fmt.Errorf("%w, since libx.so.1 was not found; libx.so was not found", backend.ErrNoLibrary)
	full, none := &backend.MemoryError{Needed: 2, Free: 1}, backend.ErrNoDevice
	for _, c := range []struct {
		name, flags string
		cuda, hip   error
		// chosen begins the backend's name, or is empty for an error. says is in the reason or the error.
		chosen, says string
	}{
		{"auto", "", nil, nil, "cuda", "cuda, which has a usable card"},
		{"auto", "", missing, nil, "hip", "hip, which has a usable card; not cuda (no driver library, since libx.so.1 was not found)"},
		{"auto", "", none, missing, "cpu", "cpu; not cuda (no device); not hip (no driver library, since libx.so.1 was not found)"},
		{"auto", "", backend.ErrOldDriver, errors.Join(backend.ErrUnsupportedChip, errors.New("gfx900")), "cpu", "too old); not hip (unsupported chip gfx900)"},
		{"auto", "", full, nil, "", "cuda: out of device memory (2 bytes are needed, and 1 are free); -backend cpu"},
		{"auto", "", none, &backend.DriverError{Call: "hipInit"}, "", "-backend cpu"},
		{"auto", "threads", nil, nil, "cpu", "as -threads was given"},
		{"auto", "no-graphs", none, nil, "hip", "not cuda"},
		{"auto", "device", none, none, "", "-device asks for a GPU"},
		{"auto", "threads gpu-memory", nil, nil, "", "give only one"},
		{"cpu", "threads", nil, nil, "cpu", ""},
		{"cpu", "no-graphs", nil, nil, "", "-no-graphs is for a GPU"},
		{"hip", "device", nil, nil, "hip", ""},
		{"hip", "threads", nil, nil, "", "-threads is for the CPU"},
		{"hip", "", nil, none, "", "hip: no device"},
		{"cuda", "", missing, nil, "", "libx.so.1"},
		{"metal", "", nil, nil, "", "the choices are"},
	} {
		t.Run(c.name+" "+c.flags, func(t *testing.T) {
			choice := backendChoice{name: c.name, gpu: backend.GPUOptions{Device: 1, MemoryFraction: 0.5}}
			isSet := func(flag string) bool { return slices.Contains(strings.Fields(c.flags), flag) }
			b, reason, err := choice.open([]vendor{fakeVendor("cuda", c.cuda), fakeVendor("hip", c.hip)}, isSet)
			if c.chosen == "" {
				require.ErrorContains(t, err, c.says)
				return
			}
			require.NoError(t, err)
			require.Regexp(t, "^"+c.chosen, b.Name())
			require.Contains(t, reason, c.says)
			if card, ok := b.(fakeCard); ok {
				require.Equal(t, choice.gpu, card.opts)
			}
			require.NoError(t, b.Close())
		})
	}
}

func TestOnlyACardsErrorsSuggestTheCPU(t *testing.T) {
	require.ErrorContains(t, explainCard(fmt.Errorf("tensor x: %w", &backend.MemoryError{})), "-backend cpu")
	require.ErrorContains(t, explainCard(&backend.DriverError{}), "-backend cpu")
	require.EqualError(t, explainCard(errors.New("no such file")), "no such file")
}
