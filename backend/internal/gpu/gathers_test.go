package gpu_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

func TestFourCardsKeepTheirBitsInGraphs(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		m := wideLlama(t)
		for _, layout := range []parallel.Layout{{Tensor: 4}, {Tensor: 2, Pipeline: 2}} {
			t.Run(layout.String(), func(t *testing.T) {
				p := v.standInCards(t, 4)
				p.options.PlainKernels, p.options.MemoryFraction = true, 0.2
				opts, request := parallel.Options{Layout: layout, PieceTokens: 8}, speculative.Request{Prompt: []int{3, 1, 4}, MaxTokens: 12}
				plain := m.open(t, fixture.Group(t, opts, p.ranks(t, throughHost)...))
				want := fixture.Decode(t, plain, speculative.Options{}, request)
				b := fixture.Group(t, opts, p.ranks(t, overNCCL)...)
				model, calls := m.open(t, b), v.calls(p.driver)
				fixture.RequireSameBits(t, want, fixture.Decode(t, model, m.drafting(t, b, model), request))
				require.Greater(t, calls(driver.LaunchGraph), 2*calls(driver.Instantiate))
				require.Empty(t, p.driver.Complaints())
			})
		}
	})
}

// A sharedHead is a product whose rows two ranks share.
type sharedHead struct {
	backend.Backend
	weight backend.Weight
}

const headRows, headCols = 64, 32

// newSharedHead has each result be its input's first value times its number.
func newSharedHead(t *testing.T, b backend.Backend) sharedHead {
	values := make([]float32, headRows*headCols)
	for row := range headRows {
		values[row*headCols] = float32(row)
	}
	w, err := placement.GroupOf(b).LoadShare(floats(t, values, headCols, quant.BF16), backend.LoadOptions{}, placement.Share{Split: placement.Table})
	require.NoError(t, err)
	return sharedHead{b, w}
}

func (h sharedHead) multiply(ctx context.Context, rows int) error {
	x, y := h.Alloc(rows, headCols), h.Alloc(rows, headRows)
	defer h.Free(x, y)
	inputs, got := ramp(rows*headCols), make([]float32, rows*headRows)
	h.Write(x, inputs)
	h.MatMul(x, backend.Product{Dst: y, Weight: h.weight})
	if err := h.Read(ctx, y, got); err != nil {
		return err
	}
	for i, value := range got {
		if want := inputs[i/headRows*headCols] * float32(i%headRows); value != want {
			return fmt.Errorf("value %d is %v, not %v", i, value, want)
		}
	}
	return nil
}

func TestAGatheredProductIsOneAllGatherAndAtMostOneMoreKernel(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		kernels := func(cards, rows int) int {
			p := v.standInCards(t, cards)
			p.options.PlainKernels = true
			h := newSharedHead(t, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: cards}}, p.ranks(t, overNCCL)...))
			require.NoError(t, h.Sync(t.Context()))
			gathers, groups, before := p.driver.Calls("ncclAllGather"), p.driver.Calls("ncclGroupEnd"), p.driver.KernelsRun()
			require.NoError(t, h.multiply(t.Context(), rows))
			require.True(t, cards == 1 || p.driver.Calls("ncclAllGather") == gathers+cards)
			require.Equal(t, groups, p.driver.Calls("ncclGroupEnd"))
			const toTheHost = 1
			return (p.driver.KernelsRun() - before - toTheHost) / cards
		}
		require.Equal(t, kernels(1, 1), kernels(4, 1))
		require.Equal(t, kernels(1, 3)+1, kernels(4, 3))
	})
}

// Someone's own collective may wrap one rank's, and then has only its exported methods.
func TestAWrappedCollectiveKeepsAllGathersOutOfGraphs(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		p := v.standInPair(t)
		p.options.PlainKernels = true
		ranks := p.ranks(t, overNCCL)
		p.driver.Configure(standin.Card{Devices: 2})
		ranks[1].Collective = struct{ parallel.Direct }{ranks[1].Collective.(parallel.Direct)}
		h, gathers := newSharedHead(t, fixture.Group(t, parallel.Options{Layout: byTensor}, ranks...)), p.driver.Calls("ncclAllGather")
		for range 4 {
			require.NoError(t, h.multiply(t.Context(), 2))
		}
		require.Equal(t, gathers, p.driver.Calls("ncclAllGather"))
	})
}

// A faulty backend's products are refused once it is armed.
type faulty struct {
	backend.Backend
	armed atomic.Bool
}

func (f *faulty) MatMul(x backend.Tensor, products ...backend.Product) {
	if f.armed.Load() {
		x = backend.Tensor{}
	}
	f.Backend.MatMul(x, products...)
}

// The default deadline is far off, so the other rank must hear of the failure in place of a vote.
func TestAFailureBeforeAVoteReachesAllWithItsCause(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for name, c := range map[string]struct {
			plant func(pair, *faulty)
			want  string
		}{
			"an operation": {func(_ pair, f *faulty) { f.armed.Store(true) }, "rank 1 has failed: " + v.name + ": an argument is missing"},
			"the driver":   {func(p pair, _ *faulty) { p.driver.FailNext(v.symbols[driver.Upload], 719) }, v.symbols[driver.Upload]},
		} {
			t.Run(name, func(t *testing.T) {
				p := v.standInPair(t)
				p.options.PlainKernels = true
				ranks := p.ranks(t, overNCCL)
				f := &faulty{Backend: ranks[1].Backend}
				ranks[1].Backend = f
				h := newSharedHead(t, fixture.Group(t, parallel.Options{Layout: byTensor}, ranks...))
				for range 3 {
					require.NoError(t, h.multiply(t.Context(), 1))
				}
				c.plant(p, f)
				start := time.Now()
				err := h.multiply(t.Context(), 1)
				require.ErrorIs(t, err, parallel.ErrRankFailed)
				require.ErrorContains(t, err, c.want)
				require.Less(t, time.Since(start), 30*time.Second)
			})
		}
	})
}

// A forgetful collective stops after it has sent a message, once it is armed, until it is let go.
type forgetful struct {
	parallel.Collective
	armed atomic.Bool
	free  chan struct{}
}

func (f *forgetful) Send(to int, message []byte) error {
	err := f.Collective.Send(to, message)
	if f.armed.Load() {
		<-f.free
	}
	return err
}

// Rank 1 votes and then stalls, so rank 0 waits inside its graph.
func TestARankThatStallsAfterItsVoteFailsAllByTheDeadline(t *testing.T) {
	const timeout = 2 * time.Second
	eachVendor(t, func(t *testing.T, v vendor) {
		p := v.standInPair(t)
		p.options.PlainKernels = true
		ranks := p.ranks(t, throughHost)
		stalled := &forgetful{Collective: ranks[1].Collective, free: make(chan struct{})}
		ranks[1].Collective = stalled
		ranks = p.connect(t, ranks)
		h := newSharedHead(t, fixture.Group(t, parallel.Options{Layout: byTensor, Timeout: timeout}, ranks...))
		letGo := sync.OnceFunc(func() { close(stalled.free) })
		defer letGo()
		for range 3 {
			require.NoError(t, h.multiply(t.Context(), 1))
		}
		stalled.armed.Store(true)
		overdue, calls := time.AfterFunc(3*timeout, letGo), v.calls(p.driver)
		require.ErrorIs(t, h.multiply(t.Context(), 1), parallel.ErrRankFailed)
		require.True(t, overdue.Stop(), "the pass went on until the rank was let go")
		require.Equal(t, 1, calls(driver.LaunchGraph))
	})
}
