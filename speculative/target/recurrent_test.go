package target_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

const wideDeltaLayers = 3

// A plainRun has the logits and the state after each token of a text, run one at a time.
type plainRun struct {
	text           []int
	logits, states [][]float32
}

func stateOf(t *testing.T, m *target.Model, s speculative.Sequence) []float32 {
	state, err := m.State(t.Context(), s, wideDeltaLayers, fixture.WideHeads)
	require.NoError(t, err)
	return state
}

func rowOf(t *testing.T, result speculative.Result, row int) []float32 {
	require.NoError(t, result.Err)
	logits := make([]float32, fixture.WideVocabulary)
	require.NoError(t, result.Logits.Read(t.Context(), row, logits))
	return logits
}

func runPlainly(t *testing.T, m *target.Model, text []int) plainRun {
	s, _, err := m.Open(t.Context(), speculative.SequenceOptions{})
	require.NoError(t, err)
	r := plainRun{text: text}
	for _, token := range text {
		result := m.Forward(t.Context(), []speculative.Step{{Sequence: s, Tokens: []int{token}, Parents: []int{speculative.Root}, Settled: 1, Outputs: 1}})[0]
		r.logits, r.states = append(r.logits, rowOf(t, result, 0)), append(r.states, stateOf(t, m, s))
		require.NoError(t, s.Commit(t.Context(), []int{0}))
	}
	require.NoError(t, s.Close())
	return r
}

// A walker goes through a text by random steps, with wrong tokens beside and after the right ones.
type walker struct {
	plainRun
	sequence           speculative.Sequence
	committed, settled int
	// path has the tentative tokens that follow the text, among so many.
	path      []int
	tentative int
}

// step also returns the text's position for each token, or -1.
func (w *walker) step(random *rand.Rand) (step speculative.Step, positions []int) {
	step.Sequence = w.sequence
	add := func(token, parent, position int) {
		step.Tokens, step.Parents, positions = append(step.Tokens, token), append(step.Parents, parent), append(positions, position)
		w.tentative++
	}
	addRight := func() {
		position, parent := w.committed+len(w.path), slices.Concat([]int{speculative.Root}, w.path)[len(w.path)]
		w.path = append(w.path, w.tentative)
		add(w.text[position], parent, position)
	}
	if w.tentative == 0 {
		w.settled = []int{0, 1, 1, 1, 2, 3, 40}[random.IntN(7)]
		for step.Settled = w.settled; len(w.path) < w.settled; {
			addRight()
		}
	}
	for extra := random.IntN(7); extra > 0 || len(positions) == 0; extra-- {
		if random.IntN(2) == 0 {
			addRight()
		} else {
			add(random.IntN(fixture.WideVocabulary), w.settled-1+random.IntN(w.tentative-w.settled+1), -1)
		}
	}
	step.Outputs = len(positions) * min(random.IntN(5), 1)
	return step, positions
}

func TestNoMixOfStepsChangesABitOfTheState(t *testing.T) {
	const length, margin = 200, 64
	dir, base := fixture.Wide(t, fixture.KimiLinear, fixture.Int4), widePrompt(length, 1)
	backends := map[string]func() backend.Backend{"PP 3": func() backend.Backend {
		return fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Pipeline: 3}})
	}}
	for i, instructions := range setsForLongRuns() {
		if i == 0 || effort.Exhaustive() {
			backends[string(instructions)] = func() backend.Backend { return fixture.CPU(t, cpu.Options{Threads: 3, Instructions: instructions}) }
		}
	}
	for name, newBackend := range backends {
		t.Run(name, func(t *testing.T) {
			plain := open(t, dir, target.Options{Backend: newBackend()})
			runs := []plainRun{runPlainly(t, plain, base), runPlainly(t, plain, slices.Concat(base[:70], widePrompt(length-70, 2)))}
			m := open(t, dir, target.Options{Backend: newBackend(), StateCheckpoints: 5})
			require.NoError(t, m.LimitCache(0, 10*backend.PageSize))

			random, walkers, hits := rand.New(rand.NewPCG(1, 2)), make([]*walker, 3), 0
			for range 150 {
				var steps []speculative.Step
				var positions [][]int
				for i := range walkers {
					if walkers[i] == nil {
						w, prompt := &walker{plainRun: runs[random.IntN(len(runs))]}, 1+random.IntN(length-margin)
						var err error
						w.sequence, w.committed, err = m.Open(t.Context(), speculative.SequenceOptions{Prompt: w.text[:prompt], MaxReused: prompt - 1})
						require.NoError(t, err)
						walkers[i], hits = w, hits+min(w.committed, 1)
					}
					step, at := walkers[i].step(random)
					steps, positions = append(steps, step), append(positions, at)
				}
				for i, result := range m.Forward(t.Context(), steps) {
					if walkers[i].check(t, m, result, positions[i][:steps[i].Outputs]); random.IntN(4) > 0 || walkers[i].tentative > 8 {
						walkers[i].commit(t, random)
					}
					if walkers[i].committed > length-margin || random.IntN(25) == 0 {
						require.NoError(t, walkers[i].sequence.Close())
						walkers[i] = nil
					}
				}
			}
			require.Greater(t, hits, 10)
		})
	}
}

func (w *walker) check(t *testing.T, m *target.Model, result speculative.Result, positions []int) {
	require.NoError(t, result.Err)
	for row, position := range positions {
		if position >= 0 {
			require.Equal(t, w.logits[position], rowOf(t, result, row), "logits at %d", position)
		}
	}
	want := make([]float32, len(w.states[0]))
	if tokens := w.committed + w.settled; tokens > 0 {
		want = w.states[tokens-1]
	}
	require.True(t, slices.Equal(want, stateOf(t, m, w.sequence)), "the state after %d tokens", w.committed+w.settled)
}

func (w *walker) commit(t *testing.T, random *rand.Rand) {
	kept := w.settled + random.IntN(len(w.path)-w.settled+1)
	require.NoError(t, w.sequence.Commit(t.Context(), w.path[:kept]))
	w.committed, w.settled, w.path, w.tentative = w.committed+kept, 0, nil, 0
	if random.IntN(8) == 0 {
		require.NoError(t, w.sequence.Commit(t.Context(), nil))
	}
}

func TestARecurrentTargetConforms(t *testing.T) {
	m := open(t, fixture.Wide(t, fixture.KimiLinear, fixture.BF16), target.Options{Backend: fixture.CPU(t, cpu.Options{})})
	require.NoError(t, m.LimitCache(0, 1024))
	require.NoError(t, spectest.CheckTarget(t.Context(), m))
}

func TestNoDraftChangesABitOfARecurrentTarget(t *testing.T) {
	requests := requestsOf([][]int{widePrompt(70, 1), widePrompt(2, 2), widePrompt(31, 3)}, 20)
	formats := []quant.Format{quant.None, quant.Int8, quant.FP8}
	for i, instructions := range setsForLongRuns() {
		opts := target.Options{Quantize: formats[i%len(formats)]}
		t.Run(fmt.Sprint(instructions), func(t *testing.T) {
			requireExact(t, fixture.Wide(t, fixture.KimiLinear, fixture.BF16), opts, instructions, requests)
		})
	}
}

func TestSettledTokensCannotBeUndone(t *testing.T) {
	m := open(t, fixture.Wide(t, fixture.KimiLinear, fixture.BF16), target.Options{Backend: fixture.CPU(t, cpu.Options{})})
	s, _, err := m.Open(t.Context(), speculative.SequenceOptions{})
	require.NoError(t, err)
	forward := func(settled int, parents ...int) error {
		return m.Forward(t.Context(), []speculative.Step{{Sequence: s, Tokens: make([]int, len(parents)), Parents: parents, Settled: settled}})[0].Err
	}
	for _, err := range []error{forward(-1, -1), forward(2, -1), forward(2, -1, -1), forward(2, -1, 0, 0)} {
		require.ErrorIs(t, err, speculative.ErrInvalid)
	}
	require.NoError(t, forward(2, -1, 0, 1))
	for _, err := range []error{forward(0, 0), forward(1, -1), s.Commit(t.Context(), []int{0})} {
		require.ErrorIs(t, err, speculative.ErrInvalid)
	}
	require.NoError(t, s.Commit(t.Context(), []int{0, 1}))
}

func TestKimiLinearOpensAsTransformersSavesIt(t *testing.T) {
	dir, b := fixture.Wide(t, fixture.KimiLinear, fixture.BF16), fixture.CPU(t, cpu.Options{})
	want, err := decodeOn(t, b, dir, target.Options{}, wideRequests)
	require.NoError(t, err)
	const delta, full = "linear_attention", "full_attention"
	fixture.EditJSON(t, dir, "config.json", map[string]any{
		"linear_attn_config": nil, "first_k_dense_replace": 3, "mla_use_nope": nil, "moe_router_activation_func": nil,
		"layer_types": []string{delta, delta, full, delta, full}, "mlp_layer_types": []string{"dense", "sparse", "sparse", "sparse", "sparse"},
		"linear_num_heads": 8, "linear_head_dim": 32, "linear_conv_kernel_dim": 4,
	})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for _, matrix := range []string{"gate", "up", "down"} {
			name := "model.layers.0.mlp." + matrix + "_proj.weight"
			tensor := ts[name]
			tensor.Name = strings.Replace(name, "mlp", "block_sparse_moe", 1)
			ts[tensor.Name] = tensor
			delete(ts, name)
		}
	})
	got, err := decodeOn(t, b, dir, target.Options{}, wideRequests)
	require.NoError(t, err)
	fixture.RequireSameBits(t, want, got)
}

func TestKimiLinearConfigsAreChecked(t *testing.T) {
	attention := func(delta, full []int) map[string]any {
		return map[string]any{"linear_attn_config": map[string]any{"kda_layers": delta, "full_attn_layers": full, "num_heads": 8, "head_dim": 32}}
	}
	for _, c := range []struct {
		changes map[string]any
		says    string
	}{
		{attention([]int{0, 1, 3}, []int{2, 4}), "must name each layer once, from 1"},
		{attention([]int{1, 2, 2}, []int{3, 5}), "must name each layer once"},
		{attention([]int{1, 2, 3, 4, 5}, nil), "without full_attn_layers"},
		{attention([]int{1, 2, 3}, []int{4, 5}), "layers.2.self_attn."},
		{map[string]any{"linear_attn_config": nil}, "must name each layer once"},
		{map[string]any{"layer_types": []string{"linear_attention"}}, "layer_types has 1 entries"},
		{map[string]any{"linear_attn_config": map[string]any{"gate_lower_bound": -5}}, "gate_lower_bound in linear_attn_config"},
		{map[string]any{"linear_attn_config.use_full_rank_gate": true}, "use_full_rank_gate in linear_attn_config"},
		{map[string]any{"mla_use_nope": false}, "a false mla_use_nope"},
		{map[string]any{"moe_router_activation_func": "softmax"}, "moe_router_activation_func"},
		{map[string]any{"num_experts_per_token": 11}, "cannot be chosen from 10"},
	} {
		dir := fixture.Wide(t, fixture.KimiLinear, fixture.BF16)
		fixture.EditJSON(t, dir, "config.json", c.changes)
		_, err := target.Open(t.Context(), dir, target.Options{Backend: fixture.CPU(t, cpu.Options{})})
		require.ErrorContains(t, err, c.says)
	}
	withoutStates := struct{ backend.Backend }{fixture.CPU(t, cpu.Options{})}
	ranks := fixture.Ranks(t, 2)
	ranks[1].Backend = struct{ backend.Backend }{ranks[1].Backend}
	for _, b := range []backend.Backend{withoutStates, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks...)} {
		_, err := target.Open(t.Context(), fixture.Wide(t, fixture.KimiLinear, fixture.BF16), target.Options{Backend: b})
		require.ErrorContains(t, err, "does not support recurrent attention on cpu")
	}
}
