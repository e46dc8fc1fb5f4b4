package draft

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/hub"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

var tinyHeads = []string{"eagle3-llama", "eagle31-speculators", "eagle3-norm-before-fc", "eagle3-mla", "eagle31-mla"}

// eagleTolerance is the tiny targets' own, whose hidden states feed the heads.
const eagleTolerance = 2e-4

type eagleOracle struct {
	Target     string
	Boundaries []int
	Cases      []struct {
		Prompt, Proposed []int
		Logits           [][]float32
	}
}

func readOracle(t *testing.T, name string) eagleOracle {
	return fixture.JSON[eagleOracle](t, fixture.Path(name, "expected.json"))
}

func openTarget(t *testing.T, dir string) (*target.Model, backend.Backend) {
	b := fixture.CPU(t, cpu.Options{})
	m, err := target.Open(t.Context(), dir, target.Options{Backend: b, CacheType: quant.F32})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m, b
}

func openHead(t *testing.T, dir string, m speculative.Target, opts EagleOptions) *Eagle {
	t.Helper()
	opts.CacheType = quant.F32
	e, err := OpenEagle(t.Context(), dir, m, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

// recorder keeps what a head proposes, and the logits of each proposal's last token.
type recorder struct {
	*Eagle
	proposed [][]int
	logits   [][]float32
}

func (r *recorder) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := r.Eagle.Propose(ctx, queries)
	r.proposed, r.logits = append(r.proposed, proposals[0].Tokens), append(r.logits, slices.Clone(r.Eagle.logits))
	return proposals
}

func firstProposal(t *testing.T, m speculative.Target, e *Eagle, prompt []int, depth int) ([]int, []float32) {
	r := &recorder{Eagle: e}
	fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: depth}, speculative.Request{Prompt: prompt, MaxTokens: depth + 2})
	return r.proposed[0], r.logits[0]
}

func requireHeadOracle(t *testing.T, m speculative.Target, e *Eagle, want eagleOracle) {
	t.Helper()
	for _, c := range want.Cases {
		for step, wantLogits := range c.Logits {
			proposed, logits := firstProposal(t, m, e, c.Prompt, step+1)
			require.Equal(t, c.Proposed[:step+1], proposed)
			require.InDeltaSlice(t, wantLogits, logits, eagleTolerance)
		}
	}
}

func TestEagleMatchesItsTrainer(t *testing.T) {
	for _, name := range tinyHeads {
		t.Run(name, func(t *testing.T) {
			want := readOracle(t, name)
			m, b := openTarget(t, fixture.Path(want.Target))
			for _, home := range []backend.Backend{b, fixture.CPU(t, cpu.Options{})} {
				e := openHead(t, fixture.Path(name), m, EagleOptions{Backend: home})
				require.Equal(t, want.Boundaries, e.Info().Taps)
				requireHeadOracle(t, m, e, want)
			}
		})
	}
}

func TestEagleDraftsForKimiInEachFormat(t *testing.T) {
	for _, name := range []string{"kimi", "kimi-int4", "kimi-mxfp4", "kimi-nvfp4"} {
		t.Run(name, func(t *testing.T) {
			want := fixture.JSON[eagleOracle](t, fixture.Path("kimi-eagle31", "expected-"+name+".json"))
			m, b := openTarget(t, fixture.Path(name))
			e := openHead(t, fixture.Path("kimi-eagle31"), m, EagleOptions{Backend: b})
			requireOracleAndSameBits(t, m, e, want)
		})
	}
}

func requireOracleAndSameBits(t *testing.T, m *target.Model, e *Eagle, want eagleOracle) {
	t.Helper()
	require.Equal(t, want.Boundaries, e.Info().Taps)
	requireHeadOracle(t, m, e, want)

	request := speculative.Request{Prompt: want.Cases[0].Prompt, MaxTokens: 40}
	drafted := fixture.Decode(t, m, speculative.Options{Draft: e, DraftTokens: 3}, request)
	require.Positive(t, drafted[0].Stats.Drafted)
	fixture.RequireSameBits(t, fixture.Decode(t, m, speculative.Options{}, request), drafted)
}

func TestEagleConforms(t *testing.T) {
	for _, name := range tinyHeads {
		m, b := openTarget(t, fixture.Path(readOracle(t, name).Target))
		require.NoError(t, m.LimitCache(0, 1024))
		for _, format := range []quant.Format{quant.None, quant.Int8, quant.NVFP4} {
			e := openHead(t, fixture.Path(name), m, EagleOptions{Backend: b, Quantize: format})
			require.NoError(t, e.LimitCache(0, 1024))
			require.NoError(t, spectest.CheckDraft(t.Context(), e, m), "%s %s", name, format)
		}
	}
}

// silent asks the head for nothing until the text has the given length.
type silent struct {
	*recorder
	until int
}

func (s silent) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if len(queries[0].Tokens) < s.until {
		return make([]speculative.Proposal, 1)
	}
	return s.recorder.Propose(ctx, queries)
}

func TestEagleCatchesUpPastItsBacklog(t *testing.T) {
	m, b := openTarget(t, fixture.Path("llama"))
	e := openHead(t, fixture.Path("eagle31-mla"), m, EagleOptions{Backend: b})
	prompt, late := []int{5, 6, 7}, &recorder{Eagle: e}
	const skipped = 2*backlogRows + 9
	output := fixture.Decode(t, m, speculative.Options{Draft: silent{late, len(prompt) + skipped + 1}, DraftTokens: 2},
		speculative.Request{Prompt: prompt, MaxTokens: skipped + 5})[0]
	_, logits := firstProposal(t, m, e, slices.Concat(prompt, output.Tokens[:skipped]), 2)
	require.Equal(t, logits, late.logits[0])
}

func TestAFullEagleCacheFailsOneRequest(t *testing.T) {
	m, b := openTarget(t, fixture.Path("llama"))
	// Pages run out in the backlog at depth 1, and within the chain at depth 3.
	for _, depth := range []int{1, 3} {
		head := openHead(t, fixture.Path("eagle3-llama"), m, EagleOptions{Backend: b})
		require.NoError(t, head.LimitCache(3*backend.PageSize, 0))
		decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: head, DraftTokens: depth})
		require.NoError(t, err)
		short, err := decoder.Start(t.Context(), speculative.Request{Prompt: []int{1}, MaxTokens: 20})
		require.NoError(t, err)
		long, err := decoder.Start(t.Context(), speculative.Request{Prompt: slices.Repeat([]int{2}, 2*backend.PageSize-5), MaxTokens: 20})
		require.NoError(t, err)
		for !short.Done() || !long.Done() {
			decoder.Round(t.Context(), short, long)
		}
		require.ErrorIs(t, long.Err(), speculative.ErrContextLength)
		require.NoError(t, short.Err())
		require.Len(t, short.Tokens(), 20)
	}
}

func TestEagleOverrides(t *testing.T) {
	want := readOracle(t, "eagle31-mla")
	m, b := openTarget(t, fixture.Path(want.Target))
	dir := fixture.Copy(t, "eagle31-mla")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"rope_theta": 123, "eagle_config": map[string]any{"eagle_aux_hidden_state_layer_ids": []int{2, 3, 4}}})
	for _, partial := range []EagleOptions{{Backend: b, Taps: want.Boundaries}, {Backend: b, RopeTheta: 50000}} {
		_, logits := firstProposal(t, m, openHead(t, dir, m, partial), want.Cases[1].Prompt, 1)
		require.True(t, !slices.EqualFunc(logits, want.Cases[1].Logits[0], func(a, b float32) bool { return max(a-b, b-a) < 10*eagleTolerance }))
	}
	e := openHead(t, dir, m, EagleOptions{Backend: b, Taps: want.Boundaries, RopeTheta: 50000})
	requireHeadOracle(t, m, e, want)
	require.Equal(t, "EAGLE-3.1 MLA head; taps the inputs of layers [2 4 6] (as asked)", e.String())
}

func TestEagleOtherSpellings(t *testing.T) {
	want := readOracle(t, "eagle31-mla")
	m, b := openTarget(t, fixture.Path(want.Target))
	dir := fixture.Copy(t, "eagle31-mla")
	fixture.EditJSON(t, dir, "config.json", map[string]any{
		"fc_norm": fixture.Absent, "use_aux_norm": true, "max_position_embeddings": fixture.Absent, "draft_vocab_size": nil,
		"eagle_config": nil, "eagle_aux_hidden_state_layer_ids": want.Boundaries,
	})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for _, name := range slices.Collect(maps.Keys(ts)) {
			if !strings.HasPrefix(name, "lm_head") {
				ts["model."+name] = ts[name]
				delete(ts, name)
			}
		}
	})
	requireHeadOracle(t, m, openHead(t, dir, m, EagleOptions{Backend: b}), want)

	fixture.EditJSON(t, dir, "config.json", map[string]any{"logit_scale": 0.5})
	_, halved := firstProposal(t, m, openHead(t, dir, m, EagleOptions{Backend: b}), want.Cases[0].Prompt, 1)
	for i, logit := range want.Cases[0].Logits[0] {
		require.InDelta(t, logit/2, halved[i], eagleTolerance)
	}
}

func TestEagleThatCallsItselfLlama(t *testing.T) {
	want := readOracle(t, "eagle3-llama")
	m, b := openTarget(t, fixture.Path(want.Target))
	dir := fixture.Copy(t, "eagle3-llama")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"architectures": []string{"LlamaForCausalLM"}, "eagle_aux_hidden_state_layer_ids": []int{2}})
	_, id, err := checkpoint.ReadConfig(dir)
	require.NoError(t, err)
	require.True(t, id.IsEagle())
	requireHeadOracle(t, m, openHead(t, dir, m, EagleOptions{Backend: b, Taps: want.Boundaries}), want)
}

func TestEagleFaultsAreNamed(t *testing.T) {
	type changes = map[string]any
	m, b := openTarget(t, fixture.Path("qwen3"))
	openError := func(dir string, opts EagleOptions) error {
		opts.Backend = b
		_, err := OpenEagle(t.Context(), dir, m, opts)
		return err
	}
	for cause, edit := range map[string]changes{
		"the draft is for a vocabulary of 999":           {"vocab_size": 999},
		"the draft is for a hidden size of 96":           {"target_hidden_size": 96},
		"the draft taps the input of layer 30":           {"eagle_aux_hidden_state_layer_ids": []int{2, 30, 58}},
		"reads 3 hidden states, but the taps are [2 3]":  {"eagle_aux_hidden_state_layer_ids": []int{2, 3}},
		"fc_norm.0.weight is missing":                    {"fc_norm": true},
		"exclude each other":                             {"fc_norm": true, "norm_before_fc": true},
		`speculators_model_type "xpress"`:                {"speculators_model_type": "xpress"},
		`"PEagleDraftModel" is not a known EAGLE-3 head`: {"architectures": []string{"PEagleDraftModel"}},
	} {
		dir := fixture.Copy(t, "eagle3-llama")
		fixture.EditJSON(t, dir, "config.json", edit)
		require.ErrorContains(t, openError(dir, EagleOptions{}), cause)
	}
	for cause, edit := range map[string]func(fixture.Tensors){
		"d2t is missing":               func(ts fixture.Tensors) { delete(ts, "d2t") },
		"d2t maps logit 0 to token":    func(ts fixture.Tensors) { ts["d2t"].Data[2] = 1 },
		"lm_head.weight is missing":    func(ts fixture.Tensors) { delete(ts, "lm_head.weight") },
		"fc_norm.0.weight is not part": func(ts fixture.Tensors) { ts["fc_norm.0.weight"] = ts["norm.weight"] },
	} {
		dir := fixture.Copy(t, "eagle3-llama")
		fixture.EditTensors(t, dir, edit)
		require.ErrorContains(t, openError(dir, EagleOptions{}), cause)
	}
	require.ErrorContains(t, openError(fixture.Path("eagle3-llama"), EagleOptions{Taps: []int{1}}), "reads 3 hidden states, but the taps are [1] (as asked)")
	require.ErrorContains(t, openError(fixture.Path("eagle3-llama"), EagleOptions{RopeTheta: -5}), "rope_theta")
}

func TestTrainedHeadFollowsItsReference(t *testing.T) {
	t.Run("SmolLM2", func(t *testing.T) { requireReferenceRounds(t, fixture.SmolLM2, []int{2, 15, 27}) })
	t.Run("Granite", func(t *testing.T) { requireReferenceRounds(t, fixture.Granite, []int{2, 12, 21}) })
}

func requireReferenceRounds(t *testing.T, model string, taps []int) {
	dir := fixture.TrainedHead(t, model)
	m, b := openTarget(t, fixture.Download(t, hub.Resolve, model))
	e := openHead(t, dir, m, EagleOptions{Backend: b})
	require.Equal(t, taps, e.Info().Taps)
	type round struct {
		Proposed []int
		Accepted int
	}
	type reference struct {
		Name     string
		Prompt   []int `json:"prompt_tokens"`
		Tokens   []int
		Logprobs []float64
		Rounds   []round
	}
	for _, want := range fixture.JSON[[]reference](t, filepath.Join(dir, "reference.json")) {
		r := &recorder{Eagle: e}
		decoder, err := speculative.NewDecoder(m, speculative.Options{Draft: r, DraftTokens: 3})
		require.NoError(t, err)
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: want.Prompt, Logprobs: true})
		require.NoError(t, err)
		var got []round
		for len(got) < len(want.Rounds) {
			before := g.Stats()
			decoder.Round(t.Context(), g)
			require.NoError(t, g.Err())
			if g.Stats().Rounds > before.Rounds {
				room := len(want.Tokens) - (1 + before.Rounds + before.Accepted) // the reference cuts its last round
				got = append(got, round{r.proposed[len(got)], min(g.Stats().Accepted-before.Accepted, room)})
			}
		}
		require.NoError(t, g.Close())
		require.Equal(t, want.Rounds, got, want.Name)
		for i, token := range g.Tokens()[:len(want.Tokens)] {
			require.Equal(t, want.Tokens[i], token.ID, want.Name)
			require.InDelta(t, want.Logprobs[i], token.Logprob, 1e-3, want.Name)
		}
	}
}
