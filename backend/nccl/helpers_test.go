package nccl_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/hip"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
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

// A host has several cards.
type host struct {
	vendor
	// Driver is nil for real cards.
	*standin.Driver
	library string
	options backend.GPUOptions
	// withoutGraphs, unless it is 0, is a card that has none.
	withoutGraphs int
}

// onStandIns also checks that the test gives everything back.
func onStandIns(t *testing.T, cards int, test func(*testing.T, host)) {
	t.Parallel()
	for _, v := range vendors {
		t.Run(v.name, func(t *testing.T) { v.onStandIn(t, cards, test) })
	}
}

func (v vendor) onStandIn(t *testing.T, cards int, test func(*testing.T, host)) {
	t.Parallel()
	d := v.standIn(t)
	d.Configure(standin.Card{Devices: cards})
	t.Cleanup(func() { require.Zero(t, d.Live()) })
	// Plain kernels spare each card the check at opening, which is slow to emulate.
	test(t, host{vendor: v, Driver: d, library: d.Path, options: backend.GPUOptions{Library: d.Path, PlainKernels: true}})
}

// onCards uses real ones if EAGLET_TEST_GPU names the vendor and there are enough, and otherwise a stand-in.
func onCards(t *testing.T, cards int, test func(*testing.T, host)) {
	if os.Getenv("EAGLET_TEST_GPU") == "" { // communicators that share real cards can deadlock
		t.Parallel()
	}
	for _, v := range vendors {
		t.Run(v.name, func(t *testing.T) {
			if os.Getenv("EAGLET_TEST_GPU") == v.name {
				found, err := v.devices("")
				require.NoError(t, err)
				if len(found) >= cards {
					test(t, host{vendor: v, options: backend.GPUOptions{MemoryFraction: 0.02}})
					return
				}
				t.Logf("this takes %d cards, and there are %d", cards, len(found))
			}
			v.onStandIn(t, cards, test)
		})
	}
}

func (h host) open(t *testing.T, device int) backend.Backend {
	t.Helper()
	h.options.Device, h.options.NoGraphs = device, device > 0 && device == h.withoutGraphs
	b, err := h.start(h.options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	require.NotContains(t, b.Name(), "replace")
	return b
}

// ranks are not yet connected.
func (h host) ranks(t *testing.T, size int) (ranks []parallel.Rank) {
	t.Helper()
	for device, c := range parallel.InProcess(size) {
		ranks = append(ranks, parallel.Rank{Backend: h.open(t, device), Collective: c})
	}
	return ranks
}

func (h host) connect(t *testing.T, size int) []parallel.Rank {
	t.Helper()
	ranks, err := nccl.Connect(t.Context(), nccl.Options{Library: h.library}, h.ranks(t, size)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, r := range ranks {
			if t.Failed() {
				r.Collective.Abort()
			}
			require.NoError(t, r.Collective.Close())
		}
	})
	return ranks
}

func send(r parallel.Rank, to int, tensor backend.Tensor) error {
	return r.Collective.(parallel.Direct).Exchange([]parallel.Transfer{{Peer: to, Tensor: tensor}}, nil)
}

func receive(r parallel.Rank, from int, tensor backend.Tensor) error {
	return r.Collective.(parallel.Direct).Exchange(nil, []parallel.Transfer{{Peer: from, Tensor: tensor}})
}

func row(r parallel.Rank, values ...float32) backend.Tensor {
	tensor := r.Backend.Alloc(1, len(values))
	r.Backend.Write(tensor, values)
	return tensor
}

func read(t *testing.T, r parallel.Rank, src backend.Tensor) []float32 {
	t.Helper()
	values := make([]float32, src.Rows*src.Cols)
	require.NoError(t, r.Backend.Read(t.Context(), src, values))
	return values
}
