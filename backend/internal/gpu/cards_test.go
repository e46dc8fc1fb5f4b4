package gpu_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A link is the way that tensors take from one card to another.
type link string

const (
	throughHost link = "through the host"
	overNCCL    link = "over NCCL"
)

// A pair is two cards of one host, unless it has more.
type pair struct {
	vendor
	cards int
	// driver is nil for real cards.
	driver  *standin.Driver
	options backend.GPUOptions
}

// eachPair uses real cards if EAGLET_TEST_GPU names the vendor and there are several, and otherwise a stand-in.
func eachPair(t *testing.T, test func(t *testing.T, p pair)) {
	onHardware := os.Getenv("EAGLET_TEST_GPU")
	if onHardware == "" { // communicators that share real cards can deadlock
		t.Parallel()
	}
	for _, v := range vendors {
		t.Run(v.name, func(t *testing.T) {
			if onHardware == v.name {
				cards, err := v.devices("")
				require.NoError(t, err)
				if len(cards) >= 2 {
					test(t, pair{vendor: v, cards: 2, options: backend.GPUOptions{MemoryFraction: 0.02}})
					return
				}
				t.Log("there is only one card, so a stand-in takes its place")
			}
			t.Parallel()
			test(t, v.standInPair(t))
		})
	}
}

func (v vendor) standInPair(t *testing.T) pair { return v.standInCards(t, 2) }

// standInCards also checks that everything is given back, which a rank that stalled does in the background.
func (v vendor) standInCards(t *testing.T, cards int) pair {
	d := v.standIn(t)
	d.Configure(standin.Card{Devices: cards, Wary: true})
	p := pair{v, cards, d, backend.GPUOptions{Library: d.Path, MemoryFraction: 0.3}}
	p.awaitReleaseAtEnd(t)
	return p
}

func (p pair) awaitReleaseAtEnd(t *testing.T) {
	if p.driver != nil {
		t.Cleanup(func() {
			assert.Eventually(t, func() bool { return p.driver.Live() == 0 }, time.Minute, time.Millisecond)
		})
	}
}

func (p pair) card(t *testing.T, device int) backend.Backend {
	t.Helper()
	p.options.Device = device
	b, err := p.start(p.options)
	require.NoError(t, err)
	require.NotContains(t, b.Name(), "replace")
	return b
}

// alone returns the first card, until the end of the test.
func (p pair) alone(t *testing.T) backend.Backend {
	t.Helper()
	b := p.card(t, 0)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// ranks are for a group, which closes them.
func (p pair) ranks(t *testing.T, l link) (ranks []parallel.Rank) {
	t.Helper()
	for device, c := range parallel.InProcess(p.cards) {
		ranks = append(ranks, parallel.Rank{Backend: p.card(t, device), Collective: c})
	}
	if l == throughHost {
		return ranks
	}
	return p.connect(t, ranks)
}

func (p pair) connect(t *testing.T, ranks []parallel.Rank) []parallel.Rank {
	t.Helper()
	ranks, err := nccl.Connect(t.Context(), nccl.Options{Library: p.options.Library}, ranks...)
	require.NoError(t, err)
	return ranks
}
