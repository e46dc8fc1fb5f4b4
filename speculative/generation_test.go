package speculative_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func shortRequest(maxTokens int) speculative.Request {
	return speculative.Request{Prompt: []int{1, 2, 3}, MaxTokens: maxTokens}
}

func TestOutputEndsInsideAnAcceptedBlock(t *testing.T) {
	request := shortRequest(20)
	request.Sampling.PresencePenalty = 100 // so that an end token does not also come earlier
	script := rightDraft(t, request)
	plain := script.Texts[0][3:]
	for length := 1; length <= 8; length++ {
		var seen []int
		stopped, ended, limited := request, request, request
		limited.MaxTokens = length
		ended.EndTokens = []int{-1, plain[length-1]}
		stopped.Stop = func(token speculative.Token) bool {
			seen = append(seen, token.ID)
			return len(seen) == length
		}
		for i, request := range []speculative.Request{stopped, ended, limited} {
			target := &spectest.Target{}
			g := run(t, target, drafting(script, 4), request)
			assert.Equal(t, plain[:length], ids(g))
			assert.Equal(t, []speculative.FinishReason{"stop", "stop", "length"}[i], g.FinishReason())
			assert.Equal(t, length, 1+g.Stats().Rounds+g.Stats().Accepted)
			assert.Zero(t, target.OpenSequences())

			// The target holds all but the last token, as it does without a draft.
			_, held, err := target.Open(t.Context(), speculative.SequenceOptions{Prompt: script.Texts[0], MaxReused: 30})
			require.NoError(t, err)
			assert.Equal(t, 3+length-1, held)
		}
		assert.Equal(t, plain[:length], seen)
	}
}

func TestOutputFillsTheContext(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	for limit := 4; limit < 20; limit++ {
		script.Branch = limit%2 == 0
		lowered := drafting(script, 5)
		lowered.MaxContext = limit
		for _, g := range []*speculative.Generation{
			run(t, &spectest.Target{MaxContext: limit}, drafting(script, 5), shortRequest(0)),
			run(t, &spectest.Target{}, lowered, shortRequest(100)),
		} {
			assert.Equal(t, script.Texts[0][3:limit], ids(g))
			assert.Equal(t, speculative.FinishLength, g.FinishReason())
		}
	}
}

func TestDecodingGoesOnPastTheDraftsContext(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	for limit, drafted := range map[int]int{3: 0, 4: 0, 5: 1, 10: 4 + 1} {
		draft := &hookedDraft{Draft: script, info: speculative.DraftInfo{MaxContext: limit}}
		g := run(t, &spectest.Target{}, drafting(draft, 4), shortRequest(20))
		assert.Equal(t, script.Texts[0][3:23], ids(g))
		assert.Equal(t, drafted, g.Stats().Drafted, "a limit of %d", limit)
		assert.Zero(t, draft.open)
	}
}

func TestNoDraftLeavesTheDraftOut(t *testing.T) {
	request := shortRequest(10)
	request.NoDraft = true
	draft := &hookedDraft{Draft: rightDraft(t, request)}
	assert.Zero(t, run(t, &spectest.Target{}, drafting(draft, 3), request).Stats().Drafted)
	assert.Empty(t, draft.seen)
}

func TestStats(t *testing.T) {
	// After the token from prefill, at index 3, the rounds accept 3, 0, 1 and 2 of 3
	// proposals, and the last has no room for any.
	script := rightDraft(t, shortRequest(0))
	script.Spoil = func(position int) bool { return position == 8 || position == 10 || position == 13 }
	simclock.Test(t, func(t *testing.T) {
		target := &hookedTarget{after: func([]speculative.Step, []speculative.Result) { time.Sleep(time.Second) }}
		draft := &hookedDraft{Draft: script, after: func([]speculative.Proposal) { time.Sleep(time.Millisecond) }}
		g := run(t, target, speculative.Options{Draft: draft, DraftTokens: 3, PrefillChunk: 2}, shortRequest(12))

		stats := g.Stats()
		assert.Equal(t, speculative.Stats{
			Rounds: 5, DraftRounds: 4, Drafted: 12, Accepted: 6, AcceptedAt: []int{3, 2, 1},
			PrefillTime: 2 * time.Second, DecodeTime: 5*time.Second + 4*time.Millisecond,
		}, stats)
		assert.InDelta(t, 2.2, stats.AccLen(), 1e-12)
		assert.InDelta(t, 0.5, stats.AccRate(), 1e-12)
		assert.InDeltaSlice(t, []float64{0.6, 0.4, 0.2}, stats.PositionRates(), 1e-12)

		marks := ""
		for _, token := range g.Tokens() {
			marks += map[bool]string{true: "d", false: "."}[token.Drafted]
		}
		assert.Equal(t, ".ddd..d.dd..", marks)
	})
}

func TestStatsAdd(t *testing.T) {
	var total speculative.Stats
	assert.Equal(t, []float64{1, 0}, []float64{total.AccLen(), total.AccRate()})
	total.Add(speculative.Stats{Reused: 1, Rounds: 2, DraftRounds: 2, Drafted: 2, Accepted: 1, AcceptedAt: []int{1}, PrefillTime: 5, DecodeTime: 6})
	earlier := total
	total.Add(speculative.Stats{Reused: 2, Rounds: 4, DraftRounds: 3, Drafted: 6, Accepted: 4, AcceptedAt: []int{3, 1}, PrefillTime: 1, DecodeTime: 1})
	assert.Equal(t, speculative.Stats{Reused: 3, Rounds: 6, DraftRounds: 5, Drafted: 8, Accepted: 5, AcceptedAt: []int{4, 1}, PrefillTime: 6, DecodeTime: 7}, total)
	assert.Equal(t, []int{1}, earlier.AcceptedAt)
}

func TestDraftObservesEveryCommit(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	script.Branch = true
	text, taps := script.Texts[0], []int{1, 3}
	draft := &hookedDraft{Draft: script, info: speculative.DraftInfo{Taps: taps, HiddenSize: 8}}
	run(t, &spectest.Target{}, speculative.Options{Draft: draft, DraftTokens: 4, PrefillChunk: 2}, shortRequest(8))

	target := &spectest.Target{}
	seq, _, err := target.Open(t.Context(), speculative.SequenceOptions{Taps: taps})
	require.NoError(t, err)
	alone := target.Forward(t.Context(), []speculative.Step{{Sequence: seq, Tokens: text, Parents: speculative.Chain(speculative.Root, len(text))}})
	hidden := alone[0].Hidden.(speculative.HostRows).Values
	span := func(from, to int, prefill bool) observed {
		return observed{text[from:to], text[to], prefill, hidden[16*from : 16*to]}
	}
	assert.Equal(t, []observed{span(0, 2, true), span(2, 3, true), span(3, 6, false), span(6, 9, false)}, draft.seen)
}

func TestTargetAndDraftAgreeOnAPrefix(t *testing.T) {
	request := speculative.Request{Prompt: speculative.Chain(0, 20), MaxTokens: 5}
	script := rightDraft(t, request)
	for name, test := range map[string]struct {
		targetPage int
		draftKeeps func(limit int) int
		want       int
	}{
		"all but the last token": {1, func(limit int) int { return limit }, 19},
		"the draft has less":     {1, func(limit int) int { return min(limit, 7) }, 7},
		"the draft has nothing":  {1, func(int) int { return 0 }, 0},
		"both round down":        {4, func(limit int) int { return limit / 6 * 6 }, 12},
		"several tries":          {4, func(limit int) int { return limit / 7 * 7 }, 0},
	} {
		target := &hookedTarget{page: test.targetPage}
		run(t, target, speculative.Options{}, request)
		draft := &hookedDraft{Draft: script, keeps: test.draftKeeps}
		g := run(t, target, drafting(draft, 2), request)
		assert.Equal(t, script.Texts[0][20:25], ids(g), name)
		assert.Equal(t, test.want, g.Stats().Reused, name)
		assert.Equal(t, request.Prompt[test.want:], draft.seen[0].tokens, name)
		assert.Zero(t, target.OpenSequences()+draft.open, name)
	}
}

func TestLeavingEarlyReleasesTheSequences(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	for name, leave := range map[string]func(*speculative.Decoder) *speculative.Generation{
		"break": func(decoder *speculative.Decoder) *speculative.Generation {
			g := start(t, decoder, shortRequest(20))
			for token, err := range g.All(t.Context()) {
				require.NoError(t, err)
				if token.Drafted {
					break
				}
			}
			return g
		},
		"Close": func(decoder *speculative.Decoder) *speculative.Generation {
			g := start(t, decoder, shortRequest(20))
			decoder.Round(t.Context(), g, g, nil)
			require.NoError(t, g.Close())
			decoder.Round(t.Context(), g)
			assert.Len(t, g.Tokens(), 1)
			return g
		},
		"Close from Stop": func(decoder *speculative.Decoder) (g *speculative.Generation) {
			request := shortRequest(20)
			request.Stop = func(token speculative.Token) bool { return token.Drafted && g.Close() != nil }
			g = start(t, decoder, request)
			decoder.Round(t.Context(), g)
			decoder.Round(t.Context(), g)
			assert.Len(t, g.Tokens(), 2)
			return g
		},
	} {
		target, draft := &spectest.Target{}, &hookedDraft{Draft: script}
		g := leave(newDecoder(t, target, drafting(draft, 3)))
		assert.True(t, g.Done(), name)
		assert.Empty(t, g.FinishReason(), name)
		assert.NoError(t, g.Err(), name)
		assert.NoError(t, g.Close(), name)
		assert.Zero(t, target.OpenSequences()+draft.open, name)
	}
}

func TestCancellationStopsWithinARound(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	// With chunks of 1, the third pass gives a token and each later one four.
	for passes, want := range map[int]int{1: 0, 3: 1, 5: 9} {
		ctx, cancel := context.WithCancel(t.Context())
		left := passes
		target := &hookedTarget{after: func([]speculative.Step, []speculative.Result) {
			if left--; left == 0 {
				cancel()
			}
		}}
		draft := &hookedDraft{Draft: script}
		g := start(t, newDecoder(t, target, speculative.Options{Draft: draft, DraftTokens: 3, PrefillChunk: 1}), shortRequest(20))
		var errs []error
		for _, err := range g.All(ctx) {
			errs = append(errs, err)
		}
		cancel()
		require.Len(t, errs, want+1)
		assert.Equal(t, make([]error, want), errs[:want])
		assert.ErrorIs(t, errs[want], context.Canceled)
		assert.Zero(t, left)
		assert.Zero(t, target.OpenSequences()+draft.open)
	}
}

func TestRequestIsCopied(t *testing.T) {
	request := speculative.Request{Prompt: append(make([]int, 0, 50), 1, 2, 3), MaxTokens: 5, EndTokens: []int{-1}, Sampling: speculative.Sampling{Bias: map[int]float32{0: 0}}}
	want := ids(run(t, &spectest.Target{}, speculative.Options{}, request))
	assert.Zero(t, slices.Max(request.Prompt[3:50]))

	g := start(t, newDecoder(t, &spectest.Target{}, speculative.Options{}), request)
	request.Prompt[0], request.EndTokens[0], request.Sampling.Bias[0] = 9, want[0], 100
	for _, err := range g.All(t.Context()) {
		require.NoError(t, err)
	}
	assert.Equal(t, want, ids(g))
}
