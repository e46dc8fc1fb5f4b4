package nccl_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/internal/stage"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A team is ranks that have joined their stages, and that run programs as package parallel has them do.
type team struct {
	host
	t       *testing.T
	members []*member
	runs    int
}

type member struct {
	parallel.Rank
	stage.Gatherer
	stage.Peers
	t *testing.T
	// run numbers the program under way, so that each has values of its own.
	run        int
	all, spare backend.Tensor
	history    backend.Tensor
	steps      int
	fault      error
}

const mostSteps, spareCols = 40, 2048

func (h host) team(t *testing.T, size, perStage int) *team {
	g := &team{host: h, t: t}
	for rank, r := range h.connect(t, size) {
		m := &member{Rank: r, Gatherer: r.Collective.(stage.Gatherer), t: t, Peers: stage.Peers{
			First: rank / perStage * perStage, Ranks: perStage, Index: rank % perStage,
			Send: r.Collective.Send, Receive: func(from int) ([]byte, error) { return r.Collective.Receive(t.Context(), from) },
		}}
		r.Backend.Alloc(1, 1+100*rank) // so that addresses differ
		m.all, m.spare, m.history = r.Backend.Alloc(perStage, 1), r.Backend.Alloc(2, spareCols), r.Backend.Alloc(mostSteps*perStage, 1)
		m.Join(m.Peers)
		g.members = append(g.members, m)
	}
	if h.Driver != nil {
		h.Configure(standin.Card{Devices: size, Wary: true})
	}
	return g
}

func (m *member) valueOf(index, step int) float32 {
	return float32((m.run*mostSteps+step)*8 + m.First + index)
}

// gather has a value from each rank, which it keeps.
func (m *member) gather() {
	m.Backend.Write(m.all.Slice(m.Index, m.Index+1), []float32{m.valueOf(m.Index, m.steps)})
	m.fault = errors.Join(m.fault, m.AllGather(m.all))
	m.Backend.Copy(m.history.Slice(m.steps*m.Ranks, (m.steps+1)*m.Ranks), m.all)
	m.steps++
}

// idle makes launches that do nothing of use, and whose bytes depend on the variant.
func (m *member) idle(launches, variant int) {
	for range launches {
		m.Backend.Copy(m.spare.Slice(0, 1).Columns(variant, variant+1), m.spare.Slice(1, 2).Columns(0, 1))
	}
}

func (m *member) sync() { m.fault = errors.Join(m.fault, m.Backend.Sync(m.t.Context())) }

// check reads what was gathered.
func (m *member) check() error {
	got := make([]float32, m.steps*m.Ranks)
	if err := errors.Join(m.fault, m.Backend.Read(m.t.Context(), m.history.Slice(0, len(got)), got)); err != nil {
		return err
	}
	for i, value := range got {
		if want := m.valueOf(i%m.Ranks, i/m.Ranks); value != want {
			return fmt.Errorf("value %d is %v, not %v", i, value, want)
		}
	}
	return nil
}

func (g *team) each(work func(rank int, m *member) error) {
	g.t.Helper()
	faults := make([]error, len(g.members))
	var group sync.WaitGroup
	for rank, m := range g.members {
		group.Go(func() {
			if faults[rank] = work(rank, m); faults[rank] != nil {
				for _, other := range g.members {
					other.Collective.Abort()
				}
			}
		})
	}
	group.Wait()
	require.NoError(g.t, errors.Join(faults...))
}

// run has each rank run a program, and checks its values.
func (g *team) run(program func(rank int, m *member)) {
	g.t.Helper()
	g.runs++
	wantsIdle := make([]bool, len(g.members))
	g.each(func(rank int, m *member) (err error) {
		m.run, m.steps = g.runs, 0
		program(rank, m)
		if err = m.check(); err == nil {
			wantsIdle[rank], err = m.Settle(false)
		}
		return err
	})
	if slices.Contains(wantsIdle, true) {
		g.each(func(_ int, m *member) error {
			_, err := m.Settle(true)
			return err
		})
	}
}

// counts are calls of the driver and the library.
type counts struct{ exchanges, captures, replays int }

func (g *team) count(work func()) counts {
	now := func() counts {
		return counts{g.Calls("ncclAllGather") + g.Calls("ncclGroupEnd"), g.Calls(g.symbols[driver.BeginCapture]), g.Calls(g.symbols[driver.LaunchGraph])}
	}
	before := now()
	work()
	after := now()
	return counts{after.exchanges - before.exchanges, after.captures - before.captures, after.replays - before.replays}
}

// replays reports whether a program makes no exchange outside graphs, and no graph.
func (g *team) replays(program func(int, *member)) bool {
	c := g.count(func() { g.run(program) })
	return c.exchanges+c.captures == 0
}

// gathering makes three all-gathers, after launches of a variant for each rank.
func gathering(variant func(rank int) int) func(int, *member) {
	return func(rank int, m *member) {
		m.idle(1, variant(rank))
		for range 3 {
			m.gather()
		}
	}
}

func everywhere(variant int) func(int, *member) { return gathering(func(int) int { return variant }) }

func onTeams(t *testing.T, test func(*testing.T, *team)) {
	t.Parallel()
	for _, c := range []struct{ size, perStage int }{{2, 2}, {4, 4}, {4, 2}} {
		t.Run(fmt.Sprintf("%d in stages of %d", c.size, c.perStage), func(t *testing.T) {
			onStandIns(t, c.size, func(t *testing.T, h host) {
				test(t, h.team(t, c.size, c.perStage))
				require.Empty(t, h.Complaints())
			})
		})
	}
}

// Ranks differ in their launches by more than a batch of those has.
func TestAllGathersAreReplayedWithTheKernels(t *testing.T) {
	onTeams(t, func(t *testing.T, g *team) {
		const batches = 3
		size := len(g.members)
		program := func(rank int, m *member) {
			for range mostSteps {
				m.gather()
				m.idle(rank*9, 0)
			}
		}
		for _, want := range []counts{{exchanges: size * mostSteps}, {exchanges: 2 * size * mostSteps, captures: size * batches}, {replays: size * batches}, {replays: size * batches}} {
			require.Equal(t, want, g.count(func() { g.run(program) }))
		}
	})
}

func TestOneBatchHasAGraphForEachOfAPeers(t *testing.T) {
	onTeams(t, func(t *testing.T, g *team) {
		onRank1 := func(variant int) func(int, *member) {
			return gathering(func(rank int) int { return variant * (rank % 2) })
		}
		for turn := range 12 {
			require.Equal(t, turn >= 6, g.replays(onRank1(turn%3)), "turn %d", turn)
		}
	})
}

func TestBatchesThatEndElsewhereAreLaunchedDirectly(t *testing.T) {
	onTeams(t, func(t *testing.T, g *team) {
		waitingOn := func(waiter int) func(int, *member) {
			return func(rank int, m *member) {
				for step := range 4 {
					if m.gather(); rank == waiter && step < 2 {
						m.sync()
					}
				}
			}
		}
		for range 2 {
			g.run(waitingOn(-1))
		}
		for range 3 {
			for waiter := range g.members {
				require.False(t, g.replays(waitingOn(waiter)))
			}
		}
		require.True(t, g.replays(waitingOn(-1)))
	})
}

// Each rank draws for itself where it waits and what else it launches.
func TestRanksAgreeHoweverTheyDiverge(t *testing.T) {
	onTeams(t, func(t *testing.T, g *team) {
		c := g.count(func() {
			for run := range 150 {
				g.run(func(rank int, m *member) {
					random := rand.New(rand.NewPCG(uint64(run), uint64(rank)))
					for range 2 + run%3 {
						switch m.gather(); random.IntN(12) {
						case 0:
							m.sync()
						case 1:
							m.idle(1, random.IntN(2))
						}
					}
				})
			}
		})
		require.Greater(t, min(c.exchanges, c.captures, c.replays), 10, c)
	})
}

// Rank 0's batches are the heavier, so it drops graphs that the other still has.
func TestAGraphThatOneRankDropsIsCapturedAgain(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		const heavy, variants = 8000, 17
		g := h.team(t, 2, 2)
		for range 2 {
			g.run(everywhere(0))
		}
		require.True(t, g.replays(everywhere(0)))
		for variant := 0; h.Calls(h.symbols[driver.DestroyInstance]) == 0; variant++ {
			require.Less(t, variant, variants)
			for range 3 {
				g.run(func(rank int, m *member) {
					m.gather()
					m.idle(1+heavy*(1-rank), variant)
				})
			}
		}
		require.Equal(t, counts{exchanges: 12, captures: 2}, g.count(func() { g.run(everywhere(0)) }))
		require.True(t, g.replays(everywhere(0)))
		require.Empty(t, h.Complaints())
	})
}

func TestACaptureThatFailsOnOneRankIsTriedLater(t *testing.T) {
	onTeams(t, func(t *testing.T, g *team) {
		for range 2 {
			g.run(everywhere(0))
		}
		for i, f := range []driver.Function{driver.BeginCapture, driver.EndCapture, driver.Instantiate} {
			program, live := everywhere(1+i), g.Live()
			g.FailNext(g.symbols[f], driver.CodeOutOfMemory)
			for range 2 {
				g.run(program)
			}
			require.Equal(t, len(g.members)-g.members[0].Ranks, g.Live()-live, "only another stage keeps its graphs")
			require.Zero(t, g.count(func() { g.run(program) }).captures)
			require.True(t, g.replays(everywhere(0)))
			for tries := 0; !g.replays(program); tries++ {
				require.Less(t, tries, 20)
			}
		}
	})
}

func TestARankWithoutGraphsKeepsItsPeersFromThem(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		h.withoutGraphs = 1
		g := h.team(t, 2, 2)
		for range 3 {
			require.Equal(t, counts{exchanges: 6}, g.count(func() { g.run(everywhere(0)) }))
		}
	})
}

func TestBadAllGathersAreRefused(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		g := h.team(t, 2, 2)
		m := g.members[0]
		for _, bad := range []backend.Tensor{m.spare.Columns(0, 1), m.spare.Slice(0, 1), m.spare.Slice(0, 0)} {
			require.ErrorContains(t, m.AllGather(bad), "has gaps, or not as many rows")
		}
		require.ErrorContains(t, m.AllGather(g.members[1].all), "another backend")
		g.run(everywhere(0))

		require.NoError(t, g.members[1].Collective.Send(0, []byte("no vote")))
		require.NoError(t, m.AllGather(m.all))
		require.ErrorContains(t, m.Backend.Sync(t.Context()), "rank 1 sent a vote of 7 bytes")
		_, err := m.Settle(false)
		require.ErrorContains(t, err, "rank 1 sent a vote")
	})
}

// The library lets go of a communicator only once its graphs are destroyed, and here the backends stay open.
func TestAbortEndsAWaitInsideAGraphAndDestroysIt(t *testing.T) {
	onStandIns(t, 2, func(t *testing.T, h host) {
		g := h.team(t, 2, 2)
		live := h.Live()
		for range 2 {
			g.run(everywhere(0))
		}
		h.FailNext(h.symbols[driver.LaunchGraph], driver.CodeOutOfMemory)
		outcomes := make(chan error, 2)
		for rank, m := range g.members {
			go func() {
				m.steps = 0
				everywhere(0)(rank, m)
				outcomes <- m.check()
			}()
		}
		require.ErrorContains(t, <-outcomes, h.symbols[driver.LaunchGraph])
		require.Never(t, func() bool { return len(outcomes) > 0 }, 50*time.Millisecond, 10*time.Millisecond)
		for _, m := range g.members {
			m.Collective.Abort()
		}
		require.ErrorContains(t, <-outcomes, "aborted")
		require.Eventually(t, func() bool { return h.Live() == live-2 }, time.Minute, time.Millisecond)
		require.Empty(t, h.Complaints())
	})
}
