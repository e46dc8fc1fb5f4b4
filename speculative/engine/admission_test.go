package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestAFullCacheNeverPausesTheOldestRequest(t *testing.T) {
	const tokens = 400
	inBubble(t, engine.Config{CacheTokens: 704}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		oldest, youngest := begin(t, ask(t.Context(), e, 1, tokens)), begin(t, ask(t.Context(), e, 2, tokens))
		require.Len(t, youngest.wait().tokens, tokens)
		require.Equal(t, 1, e.Metrics().Paused)
		require.Equal(t, tokens*time.Second, oldest.wait().took)
	})
}

func TestASmallRequestDoesNotPassALargeOne(t *testing.T) {
	config := engine.Config{CacheTokens: 512, Decoder: speculative.Options{PrefillChunk: 512}}
	inBubble(t, config, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		first := begin(t, ask(t.Context(), e, 1, 4))
		large := begin(t, e.GenerateTokens(t.Context(), make([]int, 500), engine.Request{MaxTokens: 1}))
		small := begin(t, ask(t.Context(), e, 2, 20))
		require.Equal(t, []time.Duration{4 * time.Second, 5 * time.Second, 25 * time.Second}, []time.Duration{first.wait().took, large.wait().took, small.wait().took})
	})
}

func TestLeavingAPausedRequestEndsIt(t *testing.T) {
	inBubble(t, engine.Config{Limits: engine.Limits{MaxRunning: 1, MaxUnread: 1}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		for _, err := range ask(t.Context(), e, 1, 20) {
			require.NoError(t, err)
			succeed(t, ask(t.Context(), e, 2, 2))
			break
		}
		m := e.Metrics()
		require.Equal(t, []int{1, 1, 0, 0}, []int{m.Paused, m.Cancelled, m.Queued, m.Running})
	})
}

func TestAStalledReaderIsFirstToGiveUpItsCache(t *testing.T) {
	inBubble(t, engine.Config{CacheTokens: 704, Limits: engine.Limits{MaxUnread: 250}}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		for _, err := range ask(t.Context(), e, 1, 400) {
			require.NoError(t, err)
			require.Len(t, succeed(t, ask(t.Context(), e, 2, 400)).tokens, 400)
			break
		}
		require.Equal(t, 1, e.Metrics().Paused, "only the older request, whose reader waits")
	})
}

func TestAbandonedRequestsLeaveAHeadNoTensors(t *testing.T) {
	b := &poisoner{Backend: fixture.CPU(t, cpu.Options{})}
	opts := engine.Options{Backend: b, Draft: fixture.Path("eagle31-mla"), DraftTokens: 2, Limits: engine.Limits{MaxUnread: 1}}
	e := open(t, fixture.Path("llama"), opts)
	heldAfterLeaving := func() int64 {
		for _, err := range e.GenerateTokens(t.Context(), []int{1, 3}, forTokens(20)) {
			require.NoError(t, err)
			break
		}
		return b.tensors.Load()
	}
	first := heldAfterLeaving()
	require.Equal(t, first, heldAfterLeaving())
}
