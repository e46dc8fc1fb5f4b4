package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// hotRequest lets noise decide, so that even a random head is often right.
var hotRequest = engine.Request{Sampling: &speculative.Sampling{Temperature: 8, Seed: 1}, MaxTokens: 12, Logprobs: true}

func countingPrompt(length int) (prompt []int) {
	for i := range length {
		prompt = append(prompt, (5+7*i)%fixture.WideVocabulary)
	}
	return prompt
}

func TestAShardingKeepsItsBitsWithAnyDraftBatchOrCacheHit(t *testing.T) {
	prompts := [][]int{countingPrompt(70), slices.Concat(countingPrompt(66), []int{1, 2, 3}), {9}}
	for f, family := range fixture.Families {
		model, head := fixture.Wide(t, family, fixture.Int4), fixture.WideEagle(t, family)
		layouts := []parallel.Layout{{Tensor: 2}, {Tensor: 8}, {Pipeline: 3}, {Tensor: 4, Pipeline: 2}}
		if family != fixture.Llama {
			layouts = append(layouts, parallel.Layout{Tensor: 4, Expert: 4})
		}
		for i, layout := range layouts {
			if !effort.Includes(t, f+i) {
				continue
			}
			t.Run(fmt.Sprint(family, "/", layout), func(t *testing.T) {
				b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
				plain := engine.Options{Backend: b, Draft: engine.DraftNone, NoPrefixReuse: true}
				if layout.Tensor == 0 { // stages alone change no bit
					plain.Backend = nil
				}
				var want []reply
				for e := open(t, model, plain); len(want) < len(prompts); {
					want = append(want, succeed(t, e.GenerateTokens(t.Context(), prompts[len(want)], hotRequest)))
				}
				for _, draft := range []string{head, model} {
					e := open(t, model, engine.Options{Backend: b, Draft: draft, DraftTokens: 3, PrefillChunk: 24})
					cold := succeed(t, e.GenerateTokens(t.Context(), prompts[0], hotRequest))
					require.Equal(t, want[0].logprobs, cold.logprobs)
					require.Positive(t, cold.summary.Stats.Accepted)

					got := make([]reply, len(prompts))
					var together sync.WaitGroup
					for i, prompt := range prompts {
						together.Go(func() { got[i] = succeed(t, e.GenerateTokens(t.Context(), prompt, hotRequest)) })
					}
					together.Wait()
					for i := range prompts {
						require.Equal(t, want[i].tokens, got[i].tokens)
						require.Equal(t, want[i].logprobs, got[i].logprobs)
					}
					require.Equal(t, 64, got[1].summary.Stats.Reused)
				}
			})
		}
	}
}

// Outputs alone cannot show that a head got the right states, since a wrong proposal is only rejected.
func TestTappedStatesCrossStages(t *testing.T) {
	model, head := fixture.Wide(t, fixture.Kimi, fixture.BF16), fixture.WideEagle(t, fixture.Kimi)
	pattern := func(b backend.Backend) (drafted []bool) {
		e := open(t, model, engine.Options{Backend: b, Draft: head, DraftQuantize: "none", DraftTokens: 2, CacheType: "f32"})
		request := engine.Request{Sampling: &speculative.Sampling{Temperature: 3, Seed: 2}, MaxTokens: 80}
		for delta, err := range e.GenerateTokens(t.Context(), countingPrompt(40), request) {
			require.NoError(t, err)
			for _, token := range delta.Tokens {
				drafted = append(drafted, token.Drafted)
			}
		}
		return drafted
	}
	want := pattern(nil)
	require.Contains(t, want, true)
	for _, layout := range []parallel.Layout{{Pipeline: 5}, {Tensor: 4, Pipeline: 2}} {
		require.Equal(t, want, pattern(fixture.Group(t, parallel.Options{Layout: layout})), "%v", layout)
	}
}

// A doomedRank does its deed in the first norm after it is armed.
type doomedRank struct {
	backend.Backend
	armed atomic.Bool
	deed  func()
}

func (d *doomedRank) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	if d.armed.Swap(false) {
		d.deed()
	}
	d.Backend.RMSNorm(dst, src, scale, epsilon)
}

// A deadLine is the connection of a process that may vanish without a word.
type deadLine struct {
	parallel.Collective
	cut atomic.Bool
}

func (d *deadLine) Send(to int, message []byte) error {
	if d.cut.Load() {
		return nil
	}
	return d.Collective.Send(to, message)
}

func (d *deadLine) Abort() {}

func (d *deadLine) Close() error { return nil }

func TestAFailedRankFailsEveryRankAndRequest(t *testing.T) {
	model := fixture.Wide(t, fixture.Llama, fixture.BF16)
	for _, fate := range []string{"stalled", "killed", "panics", "killed while idle"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			var cases sync.WaitGroup // they mostly wait for a timeout, so they need no processor each
			for victim := range 3 {
				cases.Go(func() { t.Run(fmt.Sprint("rank ", victim), func(t *testing.T) { failRank(t, model, victim, fate) }) })
			}
			cases.Wait()
		})
	}
}

func failRank(t *testing.T, model string, victim int, fate string) {
	ranks, over := fixture.Ranks(t, 4), make(chan struct{})
	defer close(over)
	line, doomed := &deadLine{Collective: ranks[victim].Collective}, &doomedRank{Backend: ranks[victim].Backend}
	ranks[victim] = parallel.Rank{Backend: doomed, Collective: line}
	doomed.deed = map[string]func(){"killed": func() { line.cut.Store(true) }, "stalled": func() { <-over }, "panics": func() { panic("planted") }}[fate]
	served := make(chan error, len(ranks))
	for _, rank := range ranks[1:] {
		go func() { served <- parallel.Serve(context.Background(), rank, parallel.ServeOptions{}) }()
	}
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}, Timeout: 2 * time.Second}, ranks[0])
	e := open(t, model, engine.Options{Backend: b, Limits: engine.Limits{MaxRunning: 2}})
	succeed(t, e.GenerateTokens(t.Context(), []int{1}, hotRequest))

	if doomed.armed.Store(doomed.deed != nil); doomed.deed == nil {
		line.cut.Store(true)
		<-parallel.Done(b)
		require.ErrorIs(t, e.Err(), parallel.ErrRankFailed)
	}
	var requests sync.WaitGroup
	for i := range 4 { // two of which are queued
		requests.Go(func() {
			err := failure(t, e.GenerateTokens(t.Context(), []int{i}, hotRequest))
			if assert.ErrorIs(t, err, parallel.ErrRankFailed); fate == "panics" {
				assert.ErrorContains(t, err, fmt.Sprintf("rank %d has failed: panic (planted)", victim))
			}
		})
	}
	requests.Wait()
	require.ErrorIs(t, e.Err(), parallel.ErrRankFailed)
	for range ranks[1:] {
		require.ErrorIs(t, <-served, parallel.ErrRankFailed)
	}
}

func TestCancellingARequestLeavesTheRanksInStep(t *testing.T) {
	ranks := fixture.Ranks(t, 4)
	ctx, cancel := context.WithCancel(t.Context())
	doomed := &doomedRank{Backend: ranks[1].Backend, deed: cancel}
	ranks[1].Backend = doomed
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Pipeline: 2}}, ranks...)
	e := open(t, fixture.Wide(t, fixture.Kimi, fixture.BF16), engine.Options{Backend: b, Draft: fixture.WideEagle(t, fixture.Kimi), NoPrefixReuse: true})
	want := succeed(t, e.GenerateTokens(t.Context(), countingPrompt(40), hotRequest))
	doomed.armed.Store(true)
	require.ErrorIs(t, failure(t, e.GenerateTokens(ctx, countingPrompt(400), engine.Request{})), context.Canceled)
	require.Equal(t, want.logprobs, succeed(t, e.GenerateTokens(t.Context(), countingPrompt(40), hotRequest)).logprobs)
}

func TestImpossibleSplitsAreRefusedWithTheSizesThatWork(t *testing.T) {
	for _, c := range []struct {
		model  string
		layout parallel.Layout
		says   string
	}{
		{fixture.Wide(t, fixture.Llama, fixture.BF16), parallel.Layout{Tensor: 3}, "over 3 ranks, as that would cut one of its 8 heads; the sizes that work are 1, 2, 4, 8"},
		{fixture.Wide(t, fixture.Kimi, fixture.BF16), parallel.Layout{Tensor: 16}, "one of its 8 heads; the sizes that work are 1, 2, 4, 8"},
		{fixture.Path("kimi-int4"), parallel.Layout{Tensor: 2}, "would cut a quantization group of 32; the sizes that work are 1, and with expert parallelism 1, 2, 4"},
		{fixture.Path("kimi"), parallel.Layout{Pipeline: 6}, "pipeline parallelism from 1 to 5 works"},
		{fixture.Path("kimi"), parallel.Layout{StageLayers: []int{2, 2}}, "but the model has 5 in all"},
		{fixture.Path("llama"), parallel.Layout{Tensor: 2, Expert: 2}, "the model has no experts"},
	} {
		b := fixture.Group(t, parallel.Options{Layout: c.layout})
		_, err := engine.Open(t.Context(), c.model, engine.Options{Backend: b})
		require.ErrorContains(t, err, c.says)
		_, isSplit := errors.AsType[*parallel.SplitError](err)
		require.Equal(t, c.layout.Tensor > 1 && c.layout.Expert == 0, isSplit)
		_, foreseen := engine.NewPlan(t.Context(), c.model, engine.Options{}, engine.Devices{Layout: c.layout})
		require.EqualError(t, foreseen, err.Error())
		require.NoError(t, b.Sync(t.Context()), "the backend must stay usable")
	}
}
