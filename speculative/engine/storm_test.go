package engine_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A poisoner puts NaN in the first row of a pass after each arming, whatever its token, so only the cache could repeat it.
type poisoner struct {
	*cpu.Backend
	armed   atomic.Bool
	tensors atomic.Int64
}

func (p *poisoner) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	if p.Backend.Embed(dst, table, ids); p.armed.CompareAndSwap(true, false) {
		p.Write(dst.Slice(0, 1).Columns(0, 1), []float32{float32(math.NaN())})
	}
}

func (p *poisoner) Alloc(rows, cols int) backend.Tensor {
	p.tensors.Add(1)
	return p.Backend.Alloc(rows, cols)
}

func (p *poisoner) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		if t.Buffer != nil {
			p.tensors.Add(-1)
		}
	}
	p.Backend.Free(tensors...)
}

// A treacherous draft panics, in one method or another, for texts that end their prompts in these tokens.
type treacherous struct{ spectest.Random }

const panicInOpen, panicInObserve, panicInPropose = 0, 1, 2

type treacherousSequence struct{ last int }

func (d treacherous) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	s := treacherousSequence{opts.Prompt[len(opts.Prompt)-1]}
	if s.last == panicInOpen {
		panic("in Open")
	}
	return s, opts.MaxReused, nil
}

func (s treacherousSequence) Observe(context.Context, speculative.Observation) error {
	if s.last == panicInObserve {
		panic("in Observe")
	}
	return nil
}

func (treacherousSequence) Close() error { return nil }

func (d treacherous) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if slices.ContainsFunc(queries, func(q speculative.Query) bool { return q.Sequence.(treacherousSequence).last == panicInPropose }) {
		panic("in Propose")
	}
	return d.Random.Propose(ctx, queries)
}

type panickingMask struct{ speculative.Mask }

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestNaNIsNeverReused(t *testing.T) {
	q := query{randomTokens(rand.New(rand.NewPCG(1, 1)), 100), engine.Request{MaxTokens: 8, IgnoreEnd: true, Logprobs: true}}
	want := aloneAndCold(t, fixture.Path("llama"), []query{q})
	b := &poisoner{Backend: fixture.CPU(t, cpu.Options{})}
	e := open(t, fixture.Path("llama"), engine.Options{Backend: b, Draft: fixture.Path("eagle31-mla"), DraftTokens: 2, PrefillChunk: 40})
	b.armed.Store(true)
	_, err := q.run(t, e)
	require.ErrorIs(t, err, speculative.ErrNotFinite)
	requireExactTogether(t, e, []query{q}, want)
	require.Zero(t, e.Metrics().Stats.Reused)
}

func TestAStormLeavesHealthyRequestsExactAndNothingBehind(t *testing.T) {
	const requests, callers, pages = 1000, 24, 14
	model, queries := fixture.Path("llama-bias"), mixedQueries(24, 70, 12)
	for _, q := range queries {
		for i := range q.prompt {
			q.prompt[i] = 3 + q.prompt[i]%50
		}
	}
	want, b := aloneAndCold(t, model, queries), &poisoner{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}
	opts := engine.Options{CustomDraft: treacherous{spectest.Random{Vocabulary: 101, Branch: true}}, DraftTokens: 2, PrefillChunk: 48}
	opts.CacheSize, opts.Backend, opts.Limits = pages*backend.PageSize*tokenBytes(t, model, opts), b, engine.Limits{MaxRunning: 6, MaxUnread: 2}
	e := open(t, model, opts)

	var outcomes struct{ exact, cancelled, panicked, poisoned, armed atomic.Int64 }
	one := func(n int) {
		random := rand.New(rand.NewPCG(uint64(n), 0))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		q, fate := queries[n%len(queries)], random.IntN(12)
		switch fate {
		case panicInOpen, panicInObserve, panicInPropose:
			q.prompt, q.NoDraft, q.MaxTokens = append(slices.Clone(q.prompt), fate), false, 8
		case 3:
			q.Mask = panickingMask{}
		case 4, 5:
			defer time.AfterFunc(time.Duration(random.IntN(20))*time.Millisecond, cancel).Stop()
		case 6:
			outcomes.armed.Add(1)
			b.armed.Store(true)
		}
		var logprobs []float64
		var err error
		for delta, failure := range e.GenerateTokens(ctx, q.prompt, q.Request) {
			if err = failure; fate == 7 && logprobs == nil {
				time.Sleep(30 * time.Millisecond)
			}
			for _, token := range delta.Tokens {
				logprobs = append(logprobs, token.Logprob)
			}
		}
		_, panicked := errors.AsType[*engine.PanicError](err)
		switch {
		case errors.Is(err, speculative.ErrNotFinite):
			outcomes.poisoned.Add(1)
		case panicked && fate <= 3:
			outcomes.panicked.Add(1)
		case errors.Is(err, context.Canceled) && (fate == 4 || fate == 5):
			outcomes.cancelled.Add(1)
		case assert.NoError(t, err, "fate %d", fate) && fate != panicInPropose && assert.Equal(t, want[n%len(queries)].logprobs, logprobs):
			outcomes.exact.Add(1)
		}
	}
	storm := func(from, to int) {
		var group sync.WaitGroup
		for caller := range callers {
			group.Go(func() {
				for n := from + caller; n < to; n += callers {
					one(n)
				}
			})
		}
		group.Wait()
		b.armed.Store(false)
	}

	goroutines := runtime.NumGoroutine()
	storm(0, 100)
	heap := liveHeap()
	storm(100, 100+requests)

	m := e.Metrics()
	require.NoError(t, e.Err())
	require.Equal(t, []int{0, 0, 0}, []int{m.Queued, m.Running, m.CacheUsed})
	require.Greater(t, outcomes.exact.Load(), int64(requests/3))
	require.Positive(t, min(outcomes.cancelled.Load(), outcomes.panicked.Load(), outcomes.poisoned.Load(), int64(m.Paused), int64(m.Stats.Reused)))
	require.LessOrEqual(t, outcomes.poisoned.Load(), outcomes.armed.Load(), "NaN must not spread")
	require.Less(t, liveHeap()-heap, 512<<10)
	require.LessOrEqual(t, b.tensors.Load(), int64(1), "only the last logits may be held")
	for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "goroutines were left behind")
	}

	// A request that needs every page can have them only if none has leaked.
	require.Equal(t, pages*backend.PageSize, e.Info().MaxContext)
	succeed(t, e.GenerateTokens(t.Context(), slices.Repeat([]int{9}, e.Info().MaxContext-1), engine.Request{}))
}
