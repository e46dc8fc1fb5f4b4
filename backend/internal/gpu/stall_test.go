package gpu_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
)

// A stalling backend stops in its next product once it is armed, until it is let go.
type stalling struct {
	backend.Backend
	armed atomic.Bool
	free  chan struct{}
}

func (s *stalling) MatMul(x backend.Tensor, products ...backend.Product) {
	if s.armed.Load() {
		<-s.free
	}
	s.Backend.MatMul(x, products...)
}

// Over NCCL the other rank waits inside the driver, where only aborting the communicator reaches it.
func TestAStalledRankFailsAllByTheDeadline(t *testing.T) {
	const timeout = 3 * time.Second
	eachPair(t, func(t *testing.T, p pair) {
		m := wideLlama(t)
		for _, c := range []struct {
			layout  parallel.Layout
			link    link
			stalled int
		}{{byTensor, overNCCL, 1}, {byStage, overNCCL, 0}, {byTensor, throughHost, 1}} {
			t.Run(fmt.Sprint(c.layout, " ", c.link), func(t *testing.T) {
				p.awaitReleaseAtEnd(t) // or the next case could allocate beside the stalled rank's last exchange
				ranks := p.ranks(t, c.link)
				stalled := &stalling{Backend: ranks[c.stalled].Backend, free: make(chan struct{})}
				other := &watched{Backend: ranks[1-c.stalled].Backend, closed: make(chan struct{})}
				ranks[c.stalled].Backend, ranks[1-c.stalled].Backend = stalled, other
				b := fixture.Group(t, parallel.Options{Layout: c.layout, Timeout: timeout}, ranks...)
				letGo := sync.OnceFunc(func() { close(stalled.free) })
				defer letGo()
				model := m.open(t, b)
				round, generations := startRounds(t, model, speculative.Options{},
					speculative.Request{Prompt: prompt(model, 2)}, speculative.Request{Prompt: prompt(model, 3)})
				round()
				require.NoError(t, placement.GroupOf(b).Err())

				stalled.armed.Store(true)
				overdue := time.AfterFunc(3*timeout, letGo)
				round()
				require.True(t, overdue.Stop(), "the round went on until the rank was let go")
				for _, g := range generations {
					require.ErrorIs(t, g.Err(), parallel.ErrRankFailed)
				}
				require.NoError(t, b.Close())
				select {
				case <-other.closed:
				default:
					require.Fail(t, "the other rank is still waiting")
				}
			})
		}
	})
}

// A watched backend tells when it has been closed.
type watched struct {
	backend.Backend
	closed chan struct{}
}

func (w *watched) Close() error {
	defer close(w.closed)
	return w.Backend.Close()
}
