package engine_test

import (
	"context"
	"errors"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A slowTarget takes a second for each pass, which in a synctest bubble is exact and free.
type slowTarget struct {
	spectest.Target
	batches []int
	// fault, if set, comes before each pass.
	fault func() error
	// opening, if set, follows the opening of each sequence.
	opening func()
}

func (s *slowTarget) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	seq, reused, err := s.Target.Open(ctx, opts)
	if s.opening != nil {
		s.opening()
	}
	return seq, reused, err
}

func (s *slowTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	s.batches = append(s.batches, len(steps))
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	results := s.Target.Forward(ctx, steps)
	if s.fault != nil {
		results[0].Err = s.fault()
	}
	return results
}

func inBubble(t *testing.T, config engine.Config, test func(*testing.T, *engine.Engine, *slowTarget)) {
	synctest.Test(t, func(t *testing.T) {
		target := new(slowTarget)
		e, err := engine.New(target, config)
		require.NoError(t, err)
		test(t, e, target)
		require.NoError(t, e.Close())
		require.Zero(t, target.OpenSequences())
	})
}

// A pending is a request on a goroutine of its own.
type pending struct {
	reply
	err  error
	took time.Duration
	done chan struct{}
}

// begin returns once the request has been submitted or refused.
func begin(t *testing.T, deltas iter.Seq2[engine.Delta, error]) *pending {
	p, start := &pending{done: make(chan struct{})}, time.Now()
	go func() {
		defer close(p.done)
		p.reply, p.err = collect(t, deltas)
		p.took = time.Since(start)
	}()
	synctest.Wait()
	return p
}

func (p *pending) wait() *pending {
	<-p.done
	return p
}

func ask(ctx context.Context, e *engine.Engine, first, tokens int) iter.Seq2[engine.Delta, error] {
	return e.GenerateTokens(ctx, []int{first}, engine.Request{MaxTokens: tokens})
}

func TestRequestsJoinAndLeaveARunningBatch(t *testing.T) {
	inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 2}}, func(t *testing.T, e *engine.Engine, target *slowTarget) {
		long, short, last := begin(t, ask(t.Context(), e, 1, 7)), begin(t, ask(t.Context(), e, 2, 2)), begin(t, ask(t.Context(), e, 3, 2))
		require.Equal(t, []time.Duration{7 * time.Second, 3 * time.Second, 5 * time.Second}, []time.Duration{long.wait().took, short.wait().took, last.wait().took})
		require.Equal(t, []int{1, 2, 2, 2, 2, 1, 1}, target.batches)

		m := e.Metrics()
		require.Equal(t, []int{3, 3, 11, 8, 0, 0}, []int{m.Finished, m.PromptTokens, m.OutputTokens, m.Stats.Rounds, m.Running, m.Queued})
		require.Equal(t, []time.Duration{4 * time.Second, 7 * time.Second, 8 * time.Second, 15 * time.Second},
			[]time.Duration{m.QueueTime.Sum, m.FirstTokenTime.Sum, m.TokenTime.Sum, m.RequestTime.Sum})
		require.Equal(t, []time.Duration{3 * time.Second, 4 * time.Second}, []time.Duration{m.PrefillTime, m.DecodeTime})
		const upToASecond = 9
		require.Equal(t, time.Second, m.TokenTime.Bounds[upToASecond])
		require.Equal(t, 8, m.TokenTime.Counts[upToASecond])
	})
}

func TestOverloadAndImpossibleRequestsAreRefusedAtOnce(t *testing.T) {
	inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 2, MaxQueued: 3}, CacheTokens: 100}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		var taken []*pending
		for i := range 5 {
			taken = append(taken, begin(t, ask(t.Context(), e, i, 2)))
		}
		req := engine.Request{Queued: func() { t.Error("it was accepted") }}
		overload, tooLong := begin(t, e.GenerateTokens(t.Context(), []int{1}, req)), begin(t, e.GenerateTokens(t.Context(), make([]int, 96), req))
		require.ErrorIs(t, overload.wait().err, engine.ErrQueueFull)
		require.ErrorIs(t, tooLong.wait().err, speculative.ErrContextLength)
		require.Zero(t, overload.took+tooLong.took)
		for _, p := range taken {
			require.NoError(t, p.wait().err)
		}
		require.Equal(t, 1, e.Metrics().Refused)
	})
}

func TestCancellingActsInEveryPhase(t *testing.T) {
	config := engine.Config{Limits: engine.Limits{MaxRunning: 3}, Decoder: speculative.Options{PrefillChunk: 4}}
	inBubble(t, config, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		healthy, decoding := begin(t, ask(t.Context(), e, 1, 5)), begin(t, ask(ctx, e, 2, 100))
		prefilling, queued := begin(t, e.GenerateTokens(ctx, make([]int, 100), engine.Request{})), begin(t, ask(ctx, e, 3, 100))
		for p, took := range map[*pending]time.Duration{queued: 2500 * time.Millisecond, prefilling: 3 * time.Second, decoding: 3 * time.Second} {
			require.ErrorIs(t, p.wait().err, context.DeadlineExceeded)
			require.Equal(t, took, p.took)
		}
		require.Len(t, healthy.wait().tokens, 5)

		// Alone, it need not wait for the end of its pass.
		ctx, cancel = context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.Equal(t, time.Millisecond, begin(t, ask(ctx, e, 1, 5)).wait().took)
		require.ErrorIs(t, failure(t, ask(ctx, e, 1, 5)), context.DeadlineExceeded)
		require.Equal(t, 4, e.Metrics().Cancelled)
	})
}

func TestARequestThatIsCancelledBetweenRoundsGetsNoPass(t *testing.T) {
	inBubble(t, engine.Config{}, func(t *testing.T, e *engine.Engine, target *slowTarget) {
		ctx, cancel := context.WithCancel(t.Context())
		target.opening = func() {
			cancel()
			time.Sleep(time.Millisecond) // in which the engine hears of that
		}
		require.ErrorIs(t, failure(t, ask(ctx, e, 1, 5)), context.Canceled)
		require.Empty(t, target.batches)
	})
}

func TestLeavingALoopEndsItsRequest(t *testing.T) {
	inBubble(t, engine.Config{}, func(t *testing.T, e *engine.Engine, target *slowTarget) {
		for _, err := range ask(t.Context(), e, 2, 0) {
			require.NoError(t, err)
			require.Len(t, succeed(t, ask(t.Context(), e, 1, 5)).tokens, 5, "a request inside another's loop")
			break
		}
		require.Zero(t, target.OpenSequences())
		require.Panics(t, func() {
			for _, err := range ask(t.Context(), e, 2, 0) {
				require.NoError(t, err)
				panic("the caller's own")
			}
		})
		require.Zero(t, target.OpenSequences())
	})
}

func TestAStalledReaderHoldsNobodyUpAndLosesNothing(t *testing.T) {
	inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 1, MaxQueued: 1, MaxUnread: 3}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		want := succeed(t, ask(t.Context(), e, 1, 20))
		var got []int
		for delta, err := range ask(t.Context(), e, 1, 20) {
			require.NoError(t, err)
			if got = append(got, delta.Tokens[0].ID); len(got) == 1 {
				time.Sleep(time.Hour)
				require.Equal(t, 20+3, e.Metrics().OutputTokens)
				first, second := begin(t, ask(t.Context(), e, 2, 4)), begin(t, ask(t.Context(), e, 3, 4))
				require.Equal(t, []time.Duration{4 * time.Second, 8 * time.Second}, []time.Duration{first.wait().took, second.wait().took})
			}
		}
		require.Equal(t, want.tokens, got)
		require.Equal(t, 1, e.Metrics().Paused)
	})
}

func TestCloseDrainsAndShutdownGivesUp(t *testing.T) {
	config := engine.Config{Limits: engine.Limits{MaxRunning: 1, MaxUnread: 1}}
	inBubble(t, config, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		var queued *pending
		tokens := 0
		for _, err := range ask(t.Context(), e, 1, 5) {
			require.NoError(t, err)
			if tokens++; tokens == 1 {
				queued = begin(t, ask(t.Context(), e, 2, 5))
				require.NoError(t, e.Err())
				require.NoError(t, e.Close())
			}
		}
		require.Equal(t, []int{5, 5}, []int{tokens, len(queued.wait().tokens)})
		require.ErrorIs(t, e.Err(), engine.ErrClosed)
		require.ErrorIs(t, failure(t, ask(t.Context(), e, 1, 5)), engine.ErrClosed)
	})
	inBubble(t, config, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		finishing, running, queued := begin(t, ask(t.Context(), e, 1, 2)), begin(t, ask(t.Context(), e, 2, 50)), begin(t, ask(t.Context(), e, 3, 5))
		ctx, cancel := context.WithTimeout(t.Context(), 10500*time.Millisecond)
		defer cancel()
		require.NoError(t, e.Shutdown(ctx))
		require.NoError(t, finishing.wait().err)
		require.ErrorIs(t, running.wait().err, engine.ErrClosed)
		require.ErrorIs(t, queued.wait().err, engine.ErrClosed)
		require.Equal(t, 10500*time.Millisecond, running.took)
	})
}

func TestOnlyABrokenTargetFailsTheEngine(t *testing.T) {
	passing, lost := errors.New("passing"), &backend.DriverError{Call: "sync"}
	for name, fault := range map[string]func() error{"driver": func() error { return lost }, "panic": func() error { panic(lost) }} {
		inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 2}}, func(t *testing.T, e *engine.Engine, target *slowTarget) {
			target.fault = func() error { return passing }
			require.ErrorIs(t, failure(t, ask(t.Context(), e, 1, 5)), passing)
			require.NoError(t, e.Err())

			target.fault = fault
			all := []*pending{begin(t, ask(t.Context(), e, 1, 5)), begin(t, ask(t.Context(), e, 2, 5)), begin(t, ask(t.Context(), e, 3, 5))}
			for _, p := range all {
				require.ErrorContains(t, p.wait().err, lost.Error(), name)
			}
			require.ErrorContains(t, e.Err(), lost.Error())
			require.Equal(t, e.Err(), failure(t, ask(t.Context(), e, 1, 5)))
			require.Equal(t, 4, e.Metrics().Failed)
		})
	}
}

func TestClosingUnderConcurrentCallers(t *testing.T) {
	e := open(t, fixture.Path("llama"), engine.Options{Draft: fixture.Path("eagle31-mla"), DraftTokens: 2})
	want := succeed(t, ask(t.Context(), e, 10, 12))
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() {
			if got, err := collect(t, ask(t.Context(), e, 10, 12)); !errors.Is(err, engine.ErrClosed) {
				assert.Equal(t, want.tokens, got.tokens)
			}
			assert.NoError(t, e.Close())
		})
	}
	callers.Wait()
}
