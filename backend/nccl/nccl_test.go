package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/parallel/paralleltest"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func TestConforms(t *testing.T) {
	for _, size := range []int{1, 2, 4} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			onCards(t, size, func(t *testing.T, h host) { require.NoError(t, paralleltest.Check(t.Context(), h.connect(t, size)...)) })
		})
	}
}

// connectApart connects each rank as if it had a process of its own, and returns their errors.
func connectApart(ctx context.Context, ranks []parallel.Rank, libraries ...string) []error {
	faults := make([]error, len(libraries))
	var group sync.WaitGroup
	for i, library := range libraries {
		group.Go(func() {
			var connected []parallel.Rank
			if connected, faults[i] = nccl.Connect(ctx, nccl.Options{Library: library}, ranks[i]); faults[i] == nil {
				faults[i] = errors.Join(paralleltest.Check(ctx, connected...), connected[0].Collective.Close())
			}
		})
	}
	group.Wait()
	return faults
}

func TestAMissingLibraryLeavesAllRanksUsable(t *testing.T) {
	onStandIns(t, 3, func(t *testing.T, h host) {
		ranks, absent := h.ranks(t, 3), filepath.Join(t.TempDir(), "absent.so")
		for lacking := range ranks {
			libraries := []string{h.library, h.library, h.library}
			libraries[lacking] = absent
			for _, err := range connectApart(t.Context(), ranks, libraries...) {
				require.ErrorIs(t, err, backend.ErrNoLibrary)
				require.ErrorContains(t, err, fmt.Sprintf("on rank %d, no driver library, since %s", lacking, absent))
			}
		}
		h.Configure(standin.Card{Devices: 3, NCCLVersion: 21701})
		_, err := nccl.Connect(t.Context(), nccl.Options{Library: h.library}, ranks...)
		require.ErrorIs(t, err, backend.ErrNoLibrary)
		require.ErrorContains(t, err, "is version 2.17.1, and 2.18.0 is needed")

		h.Configure(standin.Card{Devices: 3})
		require.NoError(t, errors.Join(connectApart(t.Context(), ranks, h.library, h.library, h.library)...))
	})
}

func TestOneRanksFailureFailsAllWithItsCause(t *testing.T) {
	onStandIns(t, 3, func(t *testing.T, h host) {
		for _, symbol := range []string{"ncclGetVersion", "ncclGetUniqueId", "ncclCommInitRankConfig", "ncclCommGetAsyncError", "ncclGroupStart", "ncclRecv", "ncclGroupEnd", "ncclAllGather"} {
			t.Run(symbol, func(t *testing.T) {
				ranks := h.ranks(t, 3)
				h.FailNext(symbol, 2)
				for _, err := range connectApart(t.Context(), ranks, h.library, h.library, h.library) {
					require.ErrorContains(t, err, symbol+" failed")
					require.NotErrorIs(t, err, backend.ErrNoLibrary)
				}
				require.Empty(t, h.Complaints())
			})
		}
		h.FailNext("ncclCommInitRankConfig", 2)
		_, err := nccl.Connect(t.Context(), nccl.Options{Library: h.library}, h.ranks(t, 3)...)
		require.ErrorAs(t, err, new(*backend.DriverError))
	})
}

func TestTwoRanksOnOneCardAreRefused(t *testing.T) {
	onStandIns(t, 1, func(t *testing.T, h host) {
		h.options.MemoryFraction = 0.3
		c := parallel.InProcess(2)
		_, err := nccl.Connect(t.Context(), nccl.Options{Library: h.library},
			parallel.Rank{Backend: h.open(t, 0), Collective: c[0]}, parallel.Rank{Backend: h.open(t, 0), Collective: c[1]})
		require.ErrorContains(t, err, "two ranks have one device")
	})
}

// An unresponsive rank says that it is ready, but never receives the id.
type unresponsive struct{ parallel.Collective }

func (unresponsive) Receive(ctx context.Context, _ int) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestTheContextEndsAWaitForAnAbsentRank(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		t.Run("from the start", func(t *testing.T) {
			ranks := h.ranks(t, 2)
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			err := connectApart(ctx, ranks, h.library)[0]
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "waiting for rank 1")
		})
		t.Run("while the library waits for it", func(t *testing.T) {
			ranks := h.ranks(t, 2)
			ctx, cancel := context.WithCancel(t.Context())
			ranks[1].Collective = unresponsive{ranks[1].Collective}
			faults := make(chan []error)
			go func() { faults <- connectApart(ctx, ranks, h.library, h.library) }()
			require.Eventually(t, func() bool { return h.Calls("ncclCommGetAsyncError") > 1 }, time.Minute, time.Millisecond)
			cancel()
			for _, err := range <-faults {
				require.Error(t, err)
			}
			require.Equal(t, 1, h.Calls("ncclCommAbort"))
		})
	})
}

func TestConnectLeavesAnInitThatBlocksBehind(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		h.Configure(standin.Card{Devices: 2, BlockingInit: true})
		ranks := h.ranks(t, 2)
		ranks[1].Collective = unresponsive{ranks[1].Collective}
		ctx, cancel := context.WithCancel(t.Context())
		faults := make(chan []error, 1)
		go func() { faults <- connectApart(ctx, ranks, h.library, h.library) }()
		require.Eventually(t, func() bool { return h.Calls("ncclCommInitRankConfig") > 0 }, time.Minute, time.Millisecond)
		cancel()
		overdue := time.AfterFunc(8*time.Second, func() { h.Configure(standin.Card{Devices: 2}) })
		require.ErrorContains(t, (<-faults)[0], "has not let go")
		require.True(t, overdue.Stop(), "Connect waited for the library")

		h.Configure(standin.Card{Devices: 2})
		require.Eventually(t, func() bool { return h.Calls("ncclCommAbort") == 1 }, time.Minute, time.Millisecond)
	})
}

// Without Go's handler, this ends the process.
func TestGoStillHandlesFaultsAfterConnecting(t *testing.T) {
	d := standin.CUDA(t)
	d.Configure(standin.Card{Devices: 2, TakesSignals: true})
	host{vendor: vendors[0], Driver: d, library: d.Path, options: backend.GPUOptions{Library: d.Path, PlainKernels: true}}.connect(t, 2)
	require.Panics(t, func() { *map[int]*int{}[0]++ })
}

func TestBadRanksAreRefused(t *testing.T) {
	b, c := fixture.CPU(t, cpu.Options{Threads: 1}), parallel.InProcess(2)
	for want, ranks := range map[string][]parallel.Rank{
		"no ranks":                     nil,
		"no collective":                {{Backend: b}},
		"not distinct":                 {{Backend: b, Collective: c[0]}, {Backend: b, Collective: c[0]}},
		"not from package cuda or hip": {{Backend: b, Collective: c[0]}, {Collective: c[1]}},
	} {
		_, err := nccl.Connect(t.Context(), nccl.Options{}, ranks...)
		require.ErrorContains(t, err, want)
	}
}
