package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/standin"
)

func TestPartsForSeveralCardsNeedThem(t *testing.T) {
	d := standin.Open(t, "cuda")
	text, err := run(t, "-shrink", "-backend", "cuda", "-library", d.Path, "-only", "sharding,sums")
	require.EqualError(t, err, "these parts failed: sharding, sums")
	require.Contains(t, text, "sums FAILED: there is no second card")

	r, out := onCPU(nil)
	require.True(t, r.attempt(t.Context(), part{name: "sums", run: (*report).timeSums}), "a part that was not asked for")
	require.Contains(t, out.String(), "sums skipped: there is no second card")
}

func TestNCCLMayBeMissingUnlessItIsNamed(t *testing.T) {
	d := standin.Open(t, "cuda")
	d.Configure(standin.Card{Devices: 2})
	absent := filepath.Join(t.TempDir(), "absent.so")
	text, err := run(t, "-shrink", "-backend", "cuda", "-library", d.Path, "-only", "sums", "-nccl", absent)
	require.EqualError(t, err, "these parts failed: sums")
	require.Contains(t, text, absent)
	require.Zero(t, d.Live())

	r, out := onCPU(nil)
	var tried []link
	for range 2 {
		require.NoError(t, r.eachLink(func(l link) error {
			tried = append(tried, l)
			return map[link]error{overNCCL: backend.ErrNoLibrary}[l]
		}))
	}
	require.Equal(t, []link{throughHost, overNCCL, throughHost}, tried)
	require.Contains(t, out.String(), "NCCL IS NOT CHECKED")
}

func TestOnlyLikeCardsWorkTogether(t *testing.T) {
	like, other := backend.GPU{Chip: "sm_90"}, backend.GPU{Chip: "sm_86"}
	require.Equal(t, []int{0, 3}, peersOf([]backend.GPU{like, other, like, like}, 2))
	r := &report{workload: realWorkload}
	for cards, want := range map[int]int{1: 1, 2: 2, 3: 2, 7: 4, 8: 8, 16: 8} {
		r.card.peers = make([]int, cards-1)
		require.Equal(t, want, r.ranks(), cards)
	}
}

// onCPUs is onCPU with so many cards.
func onCPUs(cards int, wrap func(backend.Backend, backend.GPUOptions) backend.Backend) (*report, fmt.Stringer) {
	r, out := onCPU(wrap)
	for r.lacksNCCL = true; len(r.card.peers) < cards-1; {
		r.card.peers = append(r.card.peers, len(r.card.peers)+1)
	}
	return r, out
}

func TestEightCardsCanShareTheRealModel(t *testing.T) {
	r, out := onCPUs(8, func(b backend.Backend, _ backend.GPUOptions) backend.Backend { return b })
	r.checked, r.mostRanks, r.checkedPrompt, r.checkedOutput = realWorkload.checked, realWorkload.mostRanks, 8, 4
	require.NoError(t, r.checkSharding(t.Context()))
	require.Contains(t, out.String(), "TP 4, PP 2, with a draft, against TP 4 without")
}

func TestChecksCatchAWrongSecondCard(t *testing.T) {
	for complaint, factor := range map[string]float32{
		"TP 2: the logits are not one card's":               1.5,
		"PP 2: through the host: the output has other bits": 1.000001,
	} {
		r, _ := onCPUs(2, func(b backend.Backend, opts backend.GPUOptions) backend.Backend {
			if opts.Device == 0 {
				return b
			}
			return skewed{b, func(int) float32 { return factor }}
		})
		require.ErrorContains(t, r.checkSharding(t.Context()), complaint)
	}
}
