package draft

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// requireEditedHead checks that an edited config still gives the trainer's recorded logits.
func requireEditedHead(t *testing.T, name string, edit map[string]any) {
	t.Helper()
	want, dir := readOracle(t, name), fixture.Copy(t, name)
	fixture.EditJSON(t, dir, "config.json", edit)
	m, b := openTarget(t, fixture.Path(want.Target))
	e := openHead(t, dir, m, EagleOptions{Backend: b})
	require.Equal(t, want.Boundaries, e.Info().Taps, "%s with %v", name, edit)
	requireHeadOracle(t, m, e, want)
}

func TestSwitchesCountWhereverTheyArePut(t *testing.T) {
	for name, places := range map[string][]string{
		"eagle31-speculators":   {"eagle_config", "transformer_layer_config"},
		"eagle3-norm-before-fc": {"eagle_config", "transformer_layer_config"},
		"eagle31-mla":           {"eagle_config"},
	} {
		for _, place := range places {
			config := fixture.JSON[map[string]any](t, fixture.Path(name, "config.json"))
			nested, _ := config[place].(map[string]any)
			if nested == nil {
				nested = map[string]any{}
			}
			edit := map[string]any{place: nested}
			for _, key := range []string{"fc_norm", "norm_before_fc", "norm_before_residual", "norm_output", "draft_vocab_size", "eagle_aux_hidden_state_layer_ids"} {
				if config[key] != nil {
					nested[key], edit[key] = config[key], fixture.Absent
				}
			}
			requireEditedHead(t, name, edit)
		}
	}
}

func TestASwitchGivenTwiceResolvesAsInTheEngines(t *testing.T) {
	requireEditedHead(t, "eagle3-norm-before-fc", map[string]any{
		"norm_before_fc": false, "eagle_config": map[string]any{"norm_before_fc": true, "norm_output": true, "eagle_aux_hidden_state_layer_ids": []int{}},
		"transformer_layer_config.norm_before_residual": true, "rope_theta": 500,
	})
	requireEditedHead(t, "eagle31-mla", map[string]any{"eagle_aux_hidden_state_layer_ids": []int{3, 4, 5}, "eagle_config.fc_norm": false})
}

func TestOtherNamesForTheTaps(t *testing.T) {
	const usual = "eagle_config.eagle_aux_hidden_state_layer_ids"
	requireEditedHead(t, "eagle31-mla", map[string]any{usual: nil, "aux_hidden_states_layer_ids": []int{1, 3, 5}})
	requireEditedHead(t, "eagle31-mla", map[string]any{usual: nil, "eagle_config.layer_ids": []int{2, 4, 6}})
}

func TestWhetherAHeadHasAWindow(t *testing.T) {
	const (
		kinds = "transformer_layer_config.layer_types"
		size  = "transformer_layer_config.sliding_window"
		on    = "transformer_layer_config.use_sliding_window"
		class = "transformer_layer_config.model_type"
	)
	type edit = map[string]any
	sliding, full := []string{"sliding_attention"}, []string{"full_attention"}
	for _, c := range []struct {
		head    string
		edit    edit
		applies bool
	}{
		{"eagle31-speculators", edit{kinds: sliding, size: 8, on: true}, true},
		{"eagle31-speculators", edit{kinds: sliding, size: 8, on: false}, true}, // Llama has no such switch
		{"eagle31-speculators", edit{kinds: full, size: 8, on: true}, false},
		{"eagle31-speculators", edit{size: 8, on: true}, false},
		{"eagle31-speculators", edit{kinds: sliding, size: nil}, false},
		{"eagle31-speculators", edit{kinds: sliding, size: 512}, false},
		{"eagle31-speculators", edit{"layer_types": sliding, "sliding_window": 8}, true},
		{"eagle31-speculators", edit{class: "qwen3", kinds: sliding, size: 8, on: false}, false},
		{"eagle31-speculators", edit{class: "qwen3", size: 8, on: true, "transformer_layer_config.max_window_layers": 0}, true},
		{"eagle31-mla", edit{"sliding_window": 8, "layer_types": sliding}, true},
		{"eagle31-mla", edit{"sliding_window": 8}, false},
		{"eagle3-llama", edit{"sliding_window": 8, "use_sliding_window": false}, false},
		{"eagle3-llama", edit{"sliding_window": 8, "layer_types": sliding}, true},
		{"eagle3-llama", edit{"eagle_config": edit{"sliding_window": 8, "layer_types": sliding}}, true},
		{"eagle3-llama", edit{"architectures": []string{"Eagle3Qwen3ForCausalLM"}, "sliding_window": 8}, false},
	} {
		if !c.applies {
			requireEditedHead(t, c.head, c.edit)
			continue
		}
		dir := fixture.Copy(t, c.head)
		fixture.EditJSON(t, dir, "config.json", c.edit)
		m, b := openTarget(t, fixture.Path(readOracle(t, c.head).Target))
		require.Positive(t, openHead(t, dir, m, EagleOptions{Backend: b}).CacheWindow(), c.edit)
	}
}

// The trainer holds a chain's window where its first row is, and the engines let it slide. They agree on the first proposal.
func TestAWindowedHeadMatchesItsTrainer(t *testing.T) {
	want := readOracle(t, "eagle3-window")
	m, b := openTarget(t, fixture.Path(want.Target))
	e := openHead(t, fixture.Path("eagle3-window"), m, EagleOptions{Backend: b})
	require.Greater(t, len(want.Cases[1].Prompt), 3*20)
	want.Cases[1].Logits = want.Cases[1].Logits[:1]
	require.NoError(t, m.LimitCache(0, 1024))
	require.NoError(t, e.LimitCache(0, 1024))
	requireHeadOracle(t, m, e, want)
	require.NoError(t, spectest.CheckDraft(t.Context(), e, m))
}

// An idleHead observes and never proposes, as at a depth of 0.
type idleHead struct{ *Eagle }

func (idleHead) Propose(_ context.Context, queries []speculative.Query) []speculative.Proposal {
	return make([]speculative.Proposal, len(queries))
}

func TestAWindowedAnswerIsReusedHoweverFarTheHeadLags(t *testing.T) {
	m, b := openTarget(t, fixture.Path("mistral"))
	head := fixture.Copy(t, "eagle3-window")
	fixture.EditJSON(t, head, "config.json", map[string]any{"transformer_layer_config.max_position_embeddings": 512})
	e := openHead(t, head, m, EagleOptions{Backend: b})
	require.NoError(t, m.LimitCache(0, 1<<16))
	require.NoError(t, e.LimitCache(0, 1<<16))
	opts := speculative.Options{Draft: idleHead{e}, DraftTokens: 1}
	for tokens := 300; tokens < 324; tokens += 4 {
		prompt := speculative.Chain(tokens-290, 30)
		answer := fixture.Decode(t, m, opts, speculative.Request{Prompt: prompt, MaxTokens: tokens})[0].Tokens
		next := fixture.Decode(t, m, opts, speculative.Request{Prompt: slices.Concat(prompt, answer, prompt[:5]), MaxTokens: 5})
		require.Greater(t, next[0].Stats.Reused, tokens-100, tokens)
	}
}

// A norm whose weights are all 1 only divides the logits by the size of the state.
func TestAHeadMayHaveNoLastNorm(t *testing.T) {
	want, dir := readOracle(t, "eagle3-llama"), fixture.Copy(t, "eagle3-llama")
	m, b := openTarget(t, fixture.Path(want.Target))
	propose := func() ([]int, []float32) {
		e := openHead(t, dir, m, EagleOptions{Backend: b})
		defer func() { require.NoError(t, e.Close()) }() // before its file is rewritten
		return firstProposal(t, m, e, want.Cases[0].Prompt, 2)
	}
	fixture.EditJSON(t, dir, "config.json", map[string]any{"eagle_config": map[string]any{"use_last_layernorm": false}})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SetF32("norm.weight", []int{64}, slices.Repeat([]float32{1}, 64)...) })
	wantTokens, normed := propose()
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { delete(ts, "norm.weight") })
	tokens, logits := propose()
	require.Equal(t, wantTokens, tokens)
	size := slices.Max(logits) / slices.Max(normed)
	require.Greater(t, math.Abs(float64(size)-1), 0.01)
	for i := range logits {
		require.InDelta(t, normed[i], logits[i]/size, eagleTolerance)
	}
}
