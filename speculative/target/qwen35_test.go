package target_test

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

const denseQwen35, sparseQwen35 = "qwen3.5", "qwen3.5-moe"

func TestQwen35MatchesTransformers(t *testing.T) {
	for name, layouts := range map[string][]parallel.Layout{
		denseQwen35:  {{Tensor: 2}, {Pipeline: 4}},
		sparseQwen35: {{Tensor: 2, Expert: 2}, {Tensor: 4}, {Tensor: 2, Pipeline: 3}},
	} {
		dir, cases := fixture.Path(name), oracleCases(t, name)
		for _, instructions := range cpu.Available() {
			t.Run(fmt.Sprint(name, "/", instructions), func(t *testing.T) {
				requireLinearOracle(t, dir, fixture.CPU(t, cpu.Options{Instructions: instructions}), cases...)
			})
		}
		for _, layout := range layouts {
			t.Run(fmt.Sprint(name, "/", layout), func(t *testing.T) {
				requireLinearOracle(t, dir, fixture.ServedGroup(t, parallel.Options{Layout: layout}), cases...)
			})
		}
	}
}

func TestQwen35ReadsEditedConfigsAsTransformersDoes(t *testing.T) {
	type editedCase struct {
		oracleCase
		Edit map[string]any
	}
	for _, c := range fixture.JSON[[]editedCase](t, fixture.Path(denseQwen35, "edits.json")) {
		t.Log(c.Edit)
		require.NotEmpty(t, c.Tokens)
		requireOracle(t, open(t, withTextConfig(t, denseQwen35, c.Edit), target.Options{CacheType: quant.F32}), c.oracleCase, tolerance)
	}
}

func withTextConfig(t *testing.T, name string, edit map[string]any) (dir string) {
	dir, nested := fixture.Copy(t, name), make(map[string]any)
	for key, value := range edit {
		nested["text_config."+key] = value
	}
	fixture.EditJSON(t, dir, "config.json", nested)
	return dir
}

func TestQwen35OpensWithoutItsVisionTower(t *testing.T) {
	for name, class := range map[string]string{denseQwen35: "Qwen3_5ForCausalLM", sparseQwen35: "Qwen3_5MoeForCausalLM"} {
		for _, decoder := range []string{"model.", "model.language_model."} {
			dir := edited(t, name, func(ts fixture.Tensors) {
				for name, tensor := range maps.Clone(ts) {
					delete(ts, name)
					if !strings.HasPrefix(name, "model.visual.") {
						ts[strings.Replace(name, "model.language_model.", decoder, 1)] = tensor
					}
				}
			})
			config := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))["text_config"].(map[string]any)
			config["architectures"], config["text_config"], config["vision_config"] = []string{class}, fixture.Absent, fixture.Absent
			fixture.EditJSON(t, dir, "config.json", config)
			requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, name)[0], tolerance)
		}
	}
}

// dequantize stores the packed modules that match a pattern as floats, each decoded whole.
func dequantize(t *testing.T, dir string, modules *regexp.Regexp) {
	scheme, err := checkpoint.ReadScheme(dir)
	require.NoError(t, err)
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for name := range maps.Clone(ts) {
			module := strings.TrimSuffix(name, filepath.Ext(name))
			var rows, cols int
			switch shape := ts[module+".qweight"].Shape; {
			case !modules.MatchString(module):
				continue
			case strings.HasSuffix(name, ".qzeros"):
				rows, cols = shape[1], 8*shape[0]
			case strings.HasSuffix(name, ".weight_scale_inv"):
				rows, cols = ts[module+".weight"].Shape[0], ts[module+".weight"].Shape[1]
			default:
				continue
			}
			m, err := scheme.Matrix(ts, module, rows, cols)
			require.NoError(t, err)
			values, err := m.Floats()
			require.NoError(t, err)
			for _, part := range []string{".qweight", ".qzeros", ".scales", ".g_idx", ".weight_scale_inv"} {
				delete(ts, module+part)
			}
			ts.SetF32(module+".weight", []int{rows, cols}, values...)
		}
	})
}

// A packed in_proj_qkv is cut into three, with its scales.
func TestQwen35InPackedFormatsMatchesItsDequantizedCopy(t *testing.T) {
	for _, storage := range []fixture.Storage{fixture.DeepSeekFP8, fixture.GPTQActOrder, fixture.GPTQ} {
		dir, b := fixture.Wide(t, fixture.Qwen35, storage), fixture.CPU(t, cpu.Options{})
		decode := func() []fixture.Output {
			got, err := decodeOn(t, b, dir, target.Options{}, wideRequests)
			require.NoError(t, err, storage)
			return got
		}
		packed := decode()
		if storage == fixture.GPTQ { // Qwen's own copies pack only the routed experts
			dequantize(t, dir, regexp.MustCompile(`attn|shared_expert|mtp`))
			fixture.EditJSON(t, dir, "config.json", map[string]any{"quantization_config.modules_to_not_convert": []string{}, "quantization_config.dynamic": map[string]any{
				"lm_head": struct{}{}, "model.language_model.embed_tokens": struct{}{},
				"-:.*attn.*": struct{}{}, "-:.*shared_expert.*": struct{}{}, "-:.*mtp.*": struct{}{}, "-:.*visual.*": struct{}{},
			}})
			requireClose(t, packed, decode())
		}
		dequantize(t, dir, regexp.MustCompile(``))
		fixture.EditJSON(t, dir, "config.json", map[string]any{"quantization_config": fixture.Absent})
		requireClose(t, packed, decode())
	}
}

func TestQwen35Conforms(t *testing.T) {
	for name, opts := range map[string]target.Options{denseQwen35: {Arithmetic: backend.ArithmeticAuto}, sparseQwen35: {Quantize: quant.Int8, CacheType: quant.FP8}} {
		m := open(t, fixture.Path(name), opts)
		require.NoError(t, m.LimitCache(0, 1024))
		require.NoError(t, spectest.CheckTarget(t.Context(), m), name)
	}
}

func TestNothingChangesABitOfQwen35(t *testing.T) {
	for i, instructions := range setsForLongRuns() {
		name := []string{denseQwen35, sparseQwen35}[i%2]
		t.Run(fmt.Sprint(name, "/", instructions), func(t *testing.T) {
			cases, opts := oracleCases(t, name), target.Options{Arithmetic: backend.ArithmeticAuto}
			requireExact(t, fixture.Path(name), opts, instructions, requestsOf([][]int{cases[2].Prompt, cases[1].Prompt, cases[2].Prompt[:31]}, 20))
		})
	}
}

func TestQwen35ConfigsAreChecked(t *testing.T) {
	const linear = "linear_attention"
	for _, c := range []struct {
		key         string
		value       any
		says        string
		unsupported bool
	}{
		{"attn_output_gate", false, "a false attn_output_gate", true},
		{"output_gate_type", "sigmoid", `output_gate_type "sigmoid"`, true},
		{"hidden_act", "gelu", `hidden_act "gelu"`, true},
		{"norm_topk_prob", false, "a false norm_topk_prob", true},
		{"mlp_only_layers", []int{0}, "mlp_only_layers", true},
		{"decoder_sparse_step", 2, "decoder_sparse_step", true},
		{"layer_types", []string{linear, linear, linear, "full_attention"}, "without full_attention", true},
		{"layer_types", nil, "without full_attention", true},
		{"layer_types", []string{linear, "sliding_attention", linear}, `"sliding_attention" in layer_types`, true},
		{"rope_parameters.rope_type", "longrope", "longrope", true},
		{"layer_types", []string{linear, "full_attention"}, "layer_types has 2 entries", false},
		{"layer_types", []string{"full_attention", linear, linear}, "layers.0.self_attn.", false},
		{"rope_parameters.partial_rotary_factor", 0, "partial_rotary_factor is 0;", false},
		{"rope_parameters.partial_rotary_factor", 0.1, "partial_rotary_factor is 0.1;", false},
		{"rope_parameters.partial_rotary_factor", 1e300, "partial_rotary_factor is 1e+300;", false},
		{"linear_num_key_heads", 0, "linear_num_key_heads is missing or not positive", false},
		{"linear_num_key_heads", 3, "not a multiple of linear_num_key_heads", false},
		{"linear_num_key_heads", 4, "in_proj_qkv.weight has shape", false},
		{"linear_conv_kernel_dim", 4, "conv1d.weight has shape", false},
		{"num_hidden_layers", -1, "num_hidden_layers is missing or not positive", false},
		{"num_hidden_layers", 2, "layers.2.", false},
		{"num_experts_per_tok", 5, "cannot be chosen from 4", false},
		{"shared_expert_intermediate_size", 0, "shared_expert_intermediate_size is missing or not positive", false},
	} {
		err := openError(t, withTextConfig(t, sparseQwen35, map[string]any{c.key: c.value}))
		require.ErrorContains(t, err, c.says)
		require.Equal(t, c.unsupported, errors.Is(err, errors.ErrUnsupported), c.says)
	}
}

// MLX's copies have had 1 added to their norms, and only their convolutions' shape tells.
func TestQwen35RefusesTransposedConvolutions(t *testing.T) {
	const name = "model.language_model.layers.0.linear_attn.conv1d.weight"
	dir := edited(t, denseQwen35, func(ts fixture.Tensors) { ts[name].Shape[1], ts[name].Shape[2] = 4, 1 })
	require.ErrorContains(t, openError(t, dir), name+" has shape")
}

// ownStates is a backend from before the variants, which embeds the CPU's and has its own recurrence.
type ownStates struct{ *cpu.Backend }

func (b ownStates) NewStates(layout backend.StateLayout) (backend.States, error) {
	states, err := b.Backend.NewStates(layout)
	return struct{ backend.States }{states}, err
}

func TestQwen35NamesWhatABackendLacks(t *testing.T) {
	type withoutVariants struct {
		backend.Backend
		backend.Recurrent
		op.Runner
	}
	type withoutOps struct {
		backend.Backend
		backend.VariantRecurrent
	}
	b, ranks := fixture.CPU(t, cpu.Options{}), fixture.Ranks(t, 2)
	second := ranks[1].Backend.(*cpu.Backend)
	ranks[1].Backend = withoutVariants{second, second, second}
	for _, c := range []struct {
		backend backend.Backend
		says    string
	}{
		{withoutVariants{b, b, b}, "variant of the delta rule"},
		{fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks...), "variant of the delta rule"},
		{ownStates{b}, "variant of the delta rule"},
		{withoutOps{b, b}, "op.SigmoidGate"},
	} {
		_, err := target.Open(t.Context(), fixture.Path(denseQwen35), target.Options{Backend: c.backend})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, c.says)
	}
	open(t, fixture.Path("kimi-linear"), target.Options{Backend: withoutVariants{b, b, b}})
}
