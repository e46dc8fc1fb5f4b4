package nccl_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

// One goroutine drives both ranks, so a wait in Exchange would never end.
func TestExchangeDoesNotWaitAndCloseDelivers(t *testing.T) {
	onCards(t, 2, func(t *testing.T, h host) {
		ranks := h.connect(t, 2)
		got := row(ranks[1], 0, 0, 0)
		require.NoError(t, send(ranks[0], 1, row(ranks[0], 1, 2, 3)))
		require.NoError(t, receive(ranks[1], 0, got))
		require.NoError(t, ranks[0].Collective.Close())
		require.Equal(t, []float32{1, 2, 3}, read(t, ranks[1], got))
		require.ErrorContains(t, send(ranks[0], 1, row(ranks[0], 1)), "closed")
		require.NoError(t, ranks[0].Backend.Sync(t.Context()))
	})
}

func TestAbortEndsAWaitWithAnError(t *testing.T) {
	onCards(t, 2, func(t *testing.T, h host) {
		for name, wait := range map[string]func(backend.Backend, backend.Tensor, func() error) error{
			"Sync": func(b backend.Backend, _ backend.Tensor, _ func() error) error { return b.Sync(t.Context()) },
			"Read": func(b backend.Backend, x backend.Tensor, _ func() error) error {
				return b.Read(t.Context(), x, make([]float32, 1))
			},
			"Close": func(_ backend.Backend, _ backend.Tensor, closeRank func() error) error { return closeRank() },
		} {
			t.Run(name, func(t *testing.T) {
				ranks := h.connect(t, 2)
				r, x, outcome := ranks[0], row(ranks[0], 0), make(chan error, 1)
				require.NoError(t, receive(r, 1, x))
				go func() { outcome <- wait(r.Backend, x, r.Collective.Close) }()
				require.Never(t, func() bool { return len(outcome) > 0 }, 100*time.Millisecond, 10*time.Millisecond)
				r.Collective.Abort()
				ranks[1].Collective.Abort()
				require.ErrorContains(t, <-outcome, "aborted")
				require.ErrorContains(t, r.Backend.Read(t.Context(), x, make([]float32, 1)), "aborted")
				require.Error(t, receive(r, 1, x))
				require.Error(t, r.Collective.Send(1, nil))

				idle := ranks[1]
				require.ErrorContains(t, send(idle, 0, row(idle, 1)), "aborted")
				require.Equal(t, []float32{5}, read(t, idle, row(idle, 5)), "a backend with nothing under way is unharmed")
			})
		}
	})
}

func TestBadTransfersAreRefusedWhole(t *testing.T) {
	onCards(t, 2, func(t *testing.T, h host) {
		ranks := h.connect(t, 2)
		r, b := ranks[0], ranks[0].Backend
		x, other := row(r, 7, 8), row(ranks[1], 0, 0)
		for _, peer := range []int{-1, 0, 2} {
			require.ErrorContains(t, send(r, peer, x), "has no peer")
		}
		beyond := x
		beyond.Rows++
		require.ErrorContains(t, send(r, 1, beyond), "outside its buffer")
		require.ErrorContains(t, send(r, 1, x.Slice(0, 0)), "empty")
		require.ErrorContains(t, receive(r, 1, other), "another backend")
		require.ErrorContains(t, receive(r, 1, backend.Tensor{}), "missing")

		most := b.Alloc(int(b.(backend.Bounded).FreeMemory()/4/1024*3/4), 1024)
		require.ErrorAs(t, send(r, 1, most.Columns(0, 1000)), new(*backend.MemoryError))
		b.Free(most)

		b.Copy(x, x.Columns(0, 1))
		require.ErrorContains(t, send(r, 1, x), "Copy")
		require.ErrorContains(t, b.Sync(t.Context()), "Copy")

		require.NoError(t, send(r, 1, x))
		require.NoError(t, receive(ranks[1], 0, other))
		require.Equal(t, []float32{7, 8}, read(t, ranks[1], other))
	})
}

func TestAFailedCallFailsTheBackend(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		r := h.connect(t, 2)[0]
		h.FailNext("ncclSend", 2)
		require.ErrorContains(t, send(r, 1, row(r, 1)), "ncclSend failed")
		require.ErrorContains(t, r.Backend.Sync(t.Context()), "ncclSend failed")
		r.Collective.Abort()
	})
}
