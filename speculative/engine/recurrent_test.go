package engine_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A stateWatcher notes how many states and records have had memory claimed.
type stateWatcher struct {
	*cpu.Backend
	slots, records int
}

func (w *stateWatcher) PlanStates(states backend.States, scripts []backend.Script) backend.Plan {
	for _, move := range slices.Concat(scripts...) {
		if move.Action == backend.Restore || move.Action == backend.Save {
			w.slots = max(w.slots, move.Slot+1)
		} else {
			w.records = max(w.records, move.Slot+1)
		}
	}
	return w.Backend.PlanStates(states, scripts)
}

func forTokens(count int) engine.Request {
	request := hotRequest
	request.MaxTokens, request.IgnoreEnd = count, true
	return request
}

func TestARecurrentChatComputesOnlyWhatIsNew(t *testing.T) {
	model := fixture.Wide(t, fixture.KimiLinear, fixture.Int4)
	cold := open(t, model, engine.Options{Draft: engine.DraftNone, NoPrefixReuse: true})
	for name, draft := range map[string]string{"suffix": engine.DraftSuffix, "recurrent": model, "head": fixture.WideEagle(t, fixture.KimiLinear)} {
		t.Run(name, func(t *testing.T) {
			e := open(t, model, engine.Options{Draft: draft, DraftTokens: 3, PrefillChunk: 50})
			ask := func(prompt []int, reused int) []int {
				got := succeed(t, e.GenerateTokens(t.Context(), prompt, forTokens(70)))
				require.Equal(t, succeed(t, cold.GenerateTokens(t.Context(), prompt, forTokens(70))).logprobs, got.logprobs)
				require.Equal(t, reused, got.summary.Stats.Reused)
				return slices.Concat(prompt, got.tokens)
			}
			first := countingPrompt(110)
			second := append(ask(first, 0), 1, 2, 3) // 183 tokens
			ask(append(ask(second, 160), 4), 224)
			ask(first, 96)                                        // the same question again
			ask(slices.Concat(first, countingPrompt(40)), 96)     // an answer that came back changed
			ask(slices.Concat(first[:70], countingPrompt(40)), 0) // a shared start, which only now shows
			ask(slices.Concat(first[:70], []int{7}), 64)
			other := append([]int{9}, countingPrompt(129)...)
			ask(other, 0)
			ask(append(other[:126:126], 1, 2, 3, 4), 96) // a template that ends a turn differently once it is answered
		})
	}
}

func TestStatesAndRecordsAreBounded(t *testing.T) {
	model, watcher := fixture.Wide(t, fixture.KimiLinear, fixture.BF16), &stateWatcher{Backend: fixture.CPU(t, cpu.Options{})}
	zeros := speculative.DraftFunc(func(_ context.Context, q speculative.Query) speculative.Proposal {
		return speculative.Proposal{Tokens: make([]int, q.Budget)}
	})
	opts := engine.Options{Backend: watcher, CustomDraft: zeros, DraftTokens: 4, StateCheckpoints: 3, Limits: engine.Limits{MaxRunning: 2}}
	e := open(t, model, opts)
	var requests sync.WaitGroup
	for i := range 8 {
		requests.Go(func() {
			succeed(t, e.GenerateTokens(t.Context(), append([]int{i}, countingPrompt(100)...), forTokens(70)))
		})
	}
	requests.Wait()
	require.Equal(t, [2]int{2 + 3, 2 * 4}, [2]int{watcher.slots, watcher.records})

	// Each of 3 layers has 8 heads of 32 by 32, with 3 rows of 96 for a window. A record has two such rows.
	const state, record = 4 * 3 * 8 * (32*32 + 3*96), 4 * 3 * 8 * 2 * 96
	rank := newPlan(t, model, opts, engine.Devices{}).Ranks[0]
	require.Equal(t, [3]int64{5*state + 2*4*record, 2 * state, 2*state + 8*record}, [3]int64{rank.States, rank.Plain.States, rank.Round.States})
	adaptive := opts
	adaptive.DraftTokens = 0
	require.EqualValues(t, 5*state+(63+31)*record, newPlan(t, model, adaptive, engine.Devices{}).Ranks[0].States, "a stalled request keeps its copy")
	_, err := engine.NewPlan(t.Context(), model, opts, engine.Devices{Memory: []int64{rank.Weights + rank.States - 1}})
	require.ErrorAs(t, err, new(*backend.MemoryError))
	require.ErrorContains(t, err, "the recurrent states")
}

func TestNaNInARecurrentStateFailsOneRequest(t *testing.T) {
	const poison = 300
	model := fixture.Wide(t, fixture.KimiLinear, fixture.BF16)
	clean := slices.DeleteFunc(countingPrompt(100), func(token int) bool { return token == poison })
	want := succeed(t, open(t, model, engine.Options{}).GenerateTokens(t.Context(), clean, hotRequest))
	require.NotContains(t, want.tokens, poison)

	model = fixture.Wide(t, fixture.KimiLinear, fixture.BF16)
	fixture.EditTensors(t, model, func(ts fixture.Tensors) { ts.SpoilBF16("model.embed_tokens.weight", poison*fixture.WideHidden) })
	for _, running := range []int{1, 4} { // with 1, each request gets the slot of the one before
		e := open(t, model, engine.Options{PrefillChunk: 16, Limits: engine.Limits{MaxRunning: running}})
		var requests sync.WaitGroup
		for _, at := range []int{0, 40, 99, 40} {
			requests.Go(func() {
				spoiled := slices.Insert(slices.Clone(clean), at, poison)
				assert.ErrorIs(t, failure(t, e.GenerateTokens(t.Context(), spoiled, hotRequest)), speculative.ErrNotFinite)
				assert.Equal(t, want.logprobs, succeed(t, e.GenerateTokens(t.Context(), clean, hotRequest)).logprobs)
			})
		}
		requests.Wait()
	}
}

func TestQuantizePacksWhatACheckpointLeftAsFloats(t *testing.T) {
	model := fixture.Path("kimi-linear-int4")
	run := func(format quant.Format) (reply, int64) {
		opts := engine.Options{Quantize: format, Arithmetic: backend.ArithmeticF32}
		r := succeed(t, open(t, model, opts).GenerateTokens(t.Context(), countingPrompt(20), engine.Request{MaxTokens: 1, Logprobs: true}))
		return r, newPlan(t, model, opts, engine.Devices{}).Ranks[0].Plain.WeightsRead
	}
	stored, storedBytes := run(quant.None)
	packed, packedBytes := run(quant.Int8)
	require.Equal(t, stored.tokens, packed.tokens)
	require.NotEqual(t, stored.logprobs, packed.logprobs)
	require.InDeltaSlice(t, stored.logprobs, packed.logprobs, 0.2)
	require.Less(t, packedBytes, storedBytes*4/5)
}
