package target_test

import (
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

const kimiK3 = "kimi-k3"

func TestKimiK3MatchesMLX(t *testing.T) {
	onEveryCPU(t, func(t *testing.T, b backend.Backend) {
		requireLinearOracle(t, fixture.Path(kimiK3), b, oracleCases(t, kimiK3)...)
	})
}

// One pass serves a sequence of each stream, with the state after the last layer too.
func TestKimiK3GivesBothStreamsOfTaps(t *testing.T) {
	type tappedCase struct {
		oracleCase
		Mixed map[string][]float32
	}
	cases := fixture.JSON[struct{ Cases []tappedCase }](t, fixture.Path(kimiK3, "expected.json")).Cases
	onEveryCPU(t, func(t *testing.T, b backend.Backend) {
		m := open(t, fixture.Path(kimiK3), target.Options{Backend: b, CacheType: quant.F32})
		var steps []speculative.Step
		var wants [][]float32
		for _, c := range cases {
			for mixed, states := range map[bool]map[string][]float32{false: c.Hidden, true: c.Mixed} {
				taps, want := speculative.Chain(0, m.Info().Layers+1), []float32{}
				for _, tap := range taps {
					want = append(want, states[strconv.Itoa(tap)]...)
				}
				sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{Taps: taps, MixedTaps: mixed})
				require.NoError(t, err)
				steps = append(steps, speculative.Step{Sequence: sequence, Tokens: c.Prompt, Parents: speculative.Chain(speculative.Root, len(c.Prompt)), Outputs: 1})
				wants = append(wants, want)
			}
		}
		for i, result := range m.Forward(t.Context(), steps) {
			require.NoError(t, result.Err)
			require.InDeltaSlice(t, wants[i], lastRow(t, result.Hidden), tolerance)
			require.InDeltaSlice(t, cases[i/2].LastLogits, lastRow(t, result.Logits), tolerance)
		}
	})
}

// editedKimiK3 changes keys of text_config, and removes the tensors that a pattern finds.
func editedKimiK3(t *testing.T, changes map[string]any, lacks string) (dir string) {
	pattern := regexp.MustCompile(lacks)
	dir = edited(t, kimiK3, func(ts fixture.Tensors) {
		for name := range ts {
			if lacks != "" && pattern.MatchString(name) {
				delete(ts, name)
			}
		}
	})
	for key, value := range changes {
		fixture.EditJSON(t, dir, "config.json", map[string]any{"text_config." + key: value})
	}
	return dir
}

func TestKimiK3sKeysMeanWhatTheyDoToMLX(t *testing.T) {
	type variant struct {
		oracleCase
		Edit  map[string]any
		Lacks string
	}
	for _, v := range fixture.JSON[[]variant](t, fixture.Path(kimiK3, "variants.json")) {
		t.Log(v.Edit)
		requireOracle(t, open(t, editedKimiK3(t, v.Edit, v.Lacks), target.Options{CacheType: quant.F32}), v.oracleCase, tolerance)
	}
}

func TestKimiK3sTextPartOpensAlone(t *testing.T) {
	dir := edited(t, kimiK3, func(ts fixture.Tensors) {
		for name, tensor := range maps.Clone(ts) {
			if strings.HasSuffix(name, "A_log") { // without its padding
				tensor.Shape, tensor.Data = []int{4}, tensor.Data[:4*4]
			}
			delete(ts, name)
			ts[strings.TrimPrefix(name, "language_model.")] = tensor
		}
	})
	config := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))["text_config"].(map[string]any)
	config["text_config"] = fixture.Absent
	for _, modelType := range []string{"kimi_linear", "kimi_k3"} {
		config["model_type"] = modelType
		fixture.EditJSON(t, dir, "config.json", config)
		requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, kimiK3)[0], tolerance)
	}
}

func TestKimiK3FaultsAreNamed(t *testing.T) {
	for _, c := range []struct {
		key   string
		value any
		says  string
	}{
		{"model_type", "kimi_k31", `model_type "kimi_k31" in text_config`},
		{"dsa_config", map[string]any{}, "dsa_config"},
		{"hidden_act", "gelu", `hidden_act "gelu"`},
		{"activation_situ_beta", -4, "activation_situ_beta is -4"},
		{"attn_res_block_size", 0, "attn_res_block_size is 0"},
		{"attn_res_block_size", nil, "_res_"},
		{"routed_expert_hidden_size", 0, "routed_expert_hidden_size"},
		{"routed_expert_hidden_size", 64, "routed_expert_down_proj"},
		{"latent_moe_use_norm", false, "routed_expert_norm.weight is not part"},
		{"mla_use_output_gate", false, "layers.2.self_attn.g_proj.weight is not part"},
		{"mla_use_nope", false, "a false mla_use_nope"},
		{"linear_attn_config.gate_lower_bound", 0, "gate_lower_bound is 0"},
		{"linear_attn_config.use_full_rank_gate", false, "g_a_proj"},
	} {
		require.ErrorContains(t, openError(t, editedKimiK3(t, map[string]any{c.key: c.value}, "")), c.says)
	}
	tooDeep := map[string]any{"attn_res_block_size": 1, "num_hidden_layers": op.MaxResiduals}
	require.ErrorContains(t, openError(t, editedKimiK3(t, tooDeep, "")), "from 1 to 63 blocks")
	require.ErrorContains(t, openError(t, editedKimiK3(t, nil, "output_attn_res_proj")), "output_attn_res_proj.weight is missing")

	// A_log is as long as a head, but a value for each channel would be another model.
	dir := edited(t, kimiK3, func(ts fixture.Tensors) {
		ts.SetF32("language_model.model.layers.1.self_attn.A_log", []int{16}, slices.Repeat([]float32{1}, 16)...)
	})
	require.ErrorContains(t, openError(t, dir), "layers.1.self_attn.A_log must hold only zeros after its first 4")

	_, _, err := open(t, fixture.Path("kimi-linear"), target.Options{}).Open(t.Context(), speculative.SequenceOptions{Taps: []int{1}, MixedTaps: true})
	require.ErrorIs(t, err, speculative.ErrInvalid)
}

// A lacking backend has every operation but one.
type lacking struct {
	*cpu.Backend
	missing op.Op
}

func (b lacking) Ops() []op.Op {
	return slices.DeleteFunc(op.All(), func(o op.Op) bool { return o == b.missing })
}

func TestKimiK3NamesTheOperationThatABackendLacks(t *testing.T) {
	for name, missing := range map[string]op.Op{
		"MixResiduals": op.MixResiduals{}, "SigmoidGate": op.SigmoidGate{}, "Activate": op.Activate{}, "GeneralExperts": op.GeneralExperts{},
	} {
		_, err := target.Open(t.Context(), fixture.Path(kimiK3), target.Options{Backend: lacking{fixture.CPU(t, cpu.Options{}), missing}})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, "op."+name)
	}
}

func TestKimiK3Conforms(t *testing.T) {
	m := open(t, fixture.Path(kimiK3), target.Options{Arithmetic: backend.ArithmeticAuto})
	require.NoError(t, m.LimitCache(0, 1024))
	require.NoError(t, spectest.CheckTarget(t.Context(), m))
}

func TestNothingChangesABitOfKimiK3(t *testing.T) {
	cases := oracleCases(t, kimiK3)
	requests := requestsOf([][]int{cases[1].Prompt, cases[0].Prompt}, 20)
	for i, instructions := range setsForLongRuns() {
		if opts := []target.Options{{Arithmetic: backend.ArithmeticAuto}, {}, {Quantize: quant.Int8}}[i%3]; i == 0 || effort.Includes(t, i) {
			t.Run(string(instructions), func(t *testing.T) { requireExact(t, fixture.Path(kimiK3), opts, instructions, requests) })
		}
	}
}

func TestKimiK3OnShardsGivesOneRanksResults(t *testing.T) {
	requireOneRanksResults(t, fixture.KimiK3, fixture.MXFP4, target.Options{}, false)
	requireOneRanksResults(t, fixture.KimiK3, fixture.MXFP4, target.Options{Quantize: quant.Int8}, true)
}

func TestKimiK3ExpandsPrompts(t *testing.T) {
	dir, requests := fixture.Wide(t, fixture.KimiK3, fixture.MXFP4), []speculative.Request{{Prompt: widePrompt(500, 1), MaxTokens: 2}}
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}})
	absorbed, err := decodeOn(t, b, dir, target.Options{}, requests)
	require.NoError(t, err)
	expanded, err := decodeOn(t, b, dir, target.Options{ExpandPrompts: true}, requests)
	require.NoError(t, err)
	requireClose(t, absorbed, expanded)
	require.NotEqual(t, absorbed[0].Logprobs, expanded[0].Logprobs, "the prompt was not expanded")
}

type recurrentKeeper struct {
	keeper
	backend.VariantRecurrent
}

// Ranks keep the program of a decoding pass, and must not run one stream's for the other.
func TestARepeatedPassKeepsItsStreamOfTaps(t *testing.T) {
	ranks := fixture.Ranks(t, 2)
	for i := range ranks {
		b := ranks[i].Backend
		ranks[i].Backend = recurrentKeeper{keeper{&picker{Backend: b}, b.(op.Runner)}, b.(backend.VariantRecurrent)}
	}
	tapped := func(m *target.Model, mixed bool) []float32 {
		sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{Taps: []int{3}, MixedTaps: mixed})
		require.NoError(t, err)
		return lastRow(t, m.Forward(t.Context(), []speculative.Step{{Sequence: sequence, Tokens: []int{7}, Parents: []int{speculative.Root}, Outputs: 1}})[0].Hidden)
	}
	alone := open(t, fixture.Path(kimiK3), target.Options{})
	staged := open(t, fixture.Path(kimiK3), target.Options{Backend: fixture.Group(t, parallel.Options{Layout: parallel.Layout{Pipeline: 2}}, ranks...)})
	require.NotNil(t, staged.Info().Queue.Device, "passes are not repeated")
	for _, mixed := range []bool{false, true, false, true} {
		require.Equal(t, tapped(alone, mixed), tapped(staged, mixed))
	}
}
