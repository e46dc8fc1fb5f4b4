package engine_test

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

// A meteredModel counts the tokens that it runs, and takes a second for each pass.
type meteredModel struct {
	*target.Model
	tokens int
}

func (m *meteredModel) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	for _, step := range steps {
		m.tokens += len(step.Tokens)
	}
	time.Sleep(time.Second)
	return m.Model.Forward(ctx, steps)
}

func meteredLlama(t *testing.T) *meteredModel {
	b, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	m, err := target.Open(t.Context(), fixture.Path("llama"), target.Options{Backend: b})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	require.NoError(t, m.LimitCache(0, 1<<16))
	return &meteredModel{Model: m}
}

// keepBusy has three clients repeat a request for five minutes.
func keepBusy(t *testing.T, e *engine.Engine, prompt []int, request engine.Request) (wait func()) {
	var clients sync.WaitGroup
	end := time.Now().Add(5 * time.Minute)
	for range 3 {
		clients.Go(func() {
			for time.Now().Before(end) {
				_, err := collect(t, e.GenerateTokens(t.Context(), prompt, request))
				assert.NoError(t, err)
			}
		})
	}
	return clients.Wait
}

func TestLaterPromptsWithItsPrefixDoNotStarveARequest(t *testing.T) {
	model, prompt := meteredLlama(t), randomTokens(rand.New(rand.NewPCG(1, 2)), 100)
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(model, engine.Config{Decoder: speculative.Options{PrefillChunk: 32}})
		require.NoError(t, err)
		wait := keepBusy(t, e, prompt, engine.Request{MaxTokens: 1, PromptLogprobs: true})
		time.Sleep(1500 * time.Millisecond)
		// The three prompts before it take ten rounds.
		assert.Less(t, begin(t, e.GenerateTokens(t.Context(), prompt, engine.Request{MaxTokens: 1})).wait().took, 15*time.Second)
		wait()
		require.NoError(t, e.Close())
	})
}

func TestASlowReaderIsNotPausedForEveryToken(t *testing.T) {
	const tokens, unread = 40, 8
	inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 2, MaxUnread: unread}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		wait := keepBusy(t, e, []int{2}, engine.Request{MaxTokens: 5})
		for _, err := range ask(t.Context(), e, 1, tokens) {
			require.NoError(t, err)
			time.Sleep(7 * time.Second)
		}
		wait()
		require.Positive(t, e.Metrics().Paused)
		require.LessOrEqual(t, e.Metrics().Paused, tokens/(unread/2))
	})
}

func TestAModelDraftRunsASharedPromptOnce(t *testing.T) {
	model, small, prompt := meteredLlama(t), meteredLlama(t), randomTokens(rand.New(rand.NewPCG(1, 2)), 390)
	synctest.Test(t, func(t *testing.T) {
		d, err := draft.NewModel(small, draft.ModelOptions{})
		require.NoError(t, err)
		e, err := engine.New(model, engine.Config{Decoder: speculative.Options{Draft: d, DraftTokens: 2, PrefillChunk: 64}})
		require.NoError(t, err)
		requests := make([]*pending, 8)
		for i := range requests {
			requests[i] = begin(t, e.GenerateTokens(t.Context(), prompt, engine.Request{MaxTokens: 8}))
		}
		for _, p := range requests {
			require.NoError(t, p.wait().err)
		}
		require.NoError(t, e.Close())
		require.Greater(t, small.tokens, len(prompt))
		require.Less(t, small.tokens, 2*len(prompt))
	})
}

// A lazyDraft has always put off as much as deferred says.
type lazyDraft struct {
	speculative.DraftFunc
	deferred func() int
}

func (l lazyDraft) Open(context.Context, speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	return l, 0, nil
}
func (l lazyDraft) Deferred() int                                        { return l.deferred() }
func (lazyDraft) Observe(context.Context, speculative.Observation) error { return nil }
func (lazyDraft) Close() error                                           { return nil }

func TestALazyDraftIsAskedOnlyIfThatPays(t *testing.T) {
	run := func(deferred func() int) (queries int, err error) {
		d := lazyDraft{func(context.Context, speculative.Query) speculative.Proposal {
			queries++
			return speculative.Proposal{}
		}, deferred}
		inBubble(t, engine.Config{Decoder: speculative.Options{Draft: d}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
			_, err = collect(t, ask(t.Context(), e, 1, 20))
		})
		return queries, err
	}
	for deferred, asked := range map[int]bool{10: true, 1e6: false} {
		queries, err := run(func() int { return deferred })
		require.NoError(t, err)
		require.Equal(t, asked, queries > 0, "with %d tokens put off", deferred)
	}
	_, err := run(func() int { panic("in Deferred") })
	require.ErrorContains(t, err, "panic in the draft: in Deferred")
}

func TestThePrefillChunkMayBeUnlimited(t *testing.T) {
	inBubble(t, engine.Config{Decoder: speculative.Options{PrefillChunk: math.MaxInt}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		require.Len(t, succeed(t, ask(t.Context(), e, 1, 3)).tokens, 3)
	})
}
