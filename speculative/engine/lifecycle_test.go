package engine_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func fakeEngine(t *testing.T) (*engine.Engine, *spectest.Target) {
	target := new(spectest.Target)
	e, err := engine.New(target, engine.Config{})
	require.NoError(t, err)
	return e, target
}

func TestLeavingALoopFreesTheEngine(t *testing.T) {
	e, target := fakeEngine(t)
	want := succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 5}))
	for _, err := range e.GenerateTokens(t.Context(), []int{2}, engine.Request{}) {
		require.NoError(t, err)
		require.Equal(t, 1, target.OpenSequences())
		break
	}
	require.Panics(t, func() {
		for _, err := range e.GenerateTokens(t.Context(), []int{2}, engine.Request{}) {
			require.NoError(t, err)
			panic("the caller's own")
		}
	})
	require.Zero(t, target.OpenSequences())
	require.Equal(t, want.tokens, succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 5})).tokens)
}

func TestCancellingEndsARunningRequest(t *testing.T) {
	e, target := fakeEngine(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var errs []error
	for _, err := range e.GenerateTokens(ctx, []int{1}, engine.Request{}) {
		errs = append(errs, err)
		cancel()
	}
	require.Len(t, errs, 2)
	require.ErrorIs(t, errs[1], context.Canceled)
	require.Zero(t, target.OpenSequences())
}

func TestCloseEndsRunningAndWaitingRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, target := fakeEngine(t)
		var cancelled, waiting, running error
		for _, running = range e.GenerateTokens(t.Context(), []int{1}, engine.Request{}) {
			if running != nil {
				break
			}
			ctx, cancel := context.WithCancel(t.Context())
			go func() { cancelled = failure(t, e.GenerateTokens(ctx, []int{1}, engine.Request{})) }()
			go func() { waiting = failure(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{})) }()
			synctest.Wait()
			require.Equal(t, 1, target.OpenSequences())
			cancel()
			synctest.Wait()
			require.NoError(t, e.Close())
			require.Zero(t, target.OpenSequences())
			synctest.Wait()
		}
		require.ErrorIs(t, cancelled, context.Canceled)
		require.ErrorIs(t, waiting, engine.ErrClosed)
		require.ErrorIs(t, running, engine.ErrClosed)
		require.ErrorIs(t, failure(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{})), engine.ErrClosed)
	})
}

func TestConcurrentCallersGetTheirOwnAnswers(t *testing.T) {
	e := open(t, fixture.Path("llama"), engine.Options{Draft: fixture.Path("eagle31-mla"), DraftTokens: 2})
	ask := func(i int) (reply, error) {
		sampling := &speculative.Sampling{Temperature: 1, Seed: uint64(i)}
		return collect(t, e.GenerateTokens(t.Context(), []int{10 + i}, engine.Request{Sampling: sampling, MaxTokens: 12, Logprobs: true}))
	}
	want := make([]reply, 6)
	for i := range want {
		var err error
		want[i], err = ask(i)
		require.NoError(t, err)
	}
	var callers sync.WaitGroup
	for i := range want {
		callers.Go(func() {
			got, err := ask(i)
			assert.NoError(t, err)
			assert.Equal(t, want[i].logprobs, got.logprobs)
		})
	}
	callers.Wait()

	for i := range want { // and again, with the weights unmapped under them
		callers.Go(func() {
			if got, err := ask(i); !errors.Is(err, engine.ErrClosed) {
				assert.Equal(t, want[i].logprobs, got.logprobs)
			}
			assert.NoError(t, e.Close())
		})
	}
	callers.Wait()
}
