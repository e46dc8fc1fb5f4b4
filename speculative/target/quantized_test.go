package target_test

import (
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

const (
	kimiLayer  = "language_model.model.layers.2."
	kimiExpert = kimiLayer + "mlp.experts.1.up_proj."
)

// edited returns a copy of a fixture with changed tensors.
func edited(t *testing.T, name string, edit func(fixture.Tensors)) string {
	dir := fixture.Copy(t, name)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "model.safetensors.index.json")))
	fixture.EditTensors(t, dir, edit)
	return dir
}

func editQuantization(t *testing.T, dir string, edit func(config map[string]any)) {
	config := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))
	holder := config
	if config["quantization_config"] == nil {
		holder = config["text_config"].(map[string]any)
	}
	edit(holder["quantization_config"].(map[string]any))
	fixture.EditJSON(t, dir, "config.json", config)
}

func reshaped(name string, shape ...int) func(fixture.Tensors) {
	return func(ts fixture.Tensors) {
		tensor, size := ts[name], ts[name].DType.Bits()/8
		for _, dim := range shape {
			size *= dim
		}
		tensor.Shape, tensor.Data = shape, append(tensor.Data, make([]byte, size)...)[:size]
		ts[name] = tensor
	}
}

func removed(name string) func(fixture.Tensors) {
	return func(ts fixture.Tensors) { delete(ts, name) }
}

func lastLogits(t *testing.T, dir string, opts target.Options) []float32 {
	result := forwardPrompt(t, open(t, dir, opts), oracleCases(t, "kimi")[1].Prompt, nil)
	require.NoError(t, result.Err)
	return lastRow(t, result.Logits)
}

func TestRoundedActivationsMatchTheMakers(t *testing.T) {
	for _, instructions := range cpu.Available() {
		for _, name := range []string{"kimi-mxfp4", "kimi-nvfp4"} {
			t.Run(string(instructions)+"/"+name, func(t *testing.T) {
				opts := target.Options{Backend: fixture.CPU(t, cpu.Options{Instructions: instructions}), CacheType: quant.F32}
				exact := open(t, fixture.Path(name), opts)
				opts.RoundActivations = true
				rounding := open(t, fixture.Path(name), opts)
				cases := fixture.JSON[map[string][]oracleCase](t, fixture.Path(name, "expected.json"))["rounded_cases"]
				require.NotEmpty(t, cases)
				for _, want := range cases {
					requireOracle(t, rounding, want, tolerance)
					got := fixture.Decode(t, exact, speculative.Options{}, speculative.Request{Prompt: want.Prompt, MaxTokens: 1})[0]
					require.Greater(t, max(got.Logprobs[0]-want.Logprobs[0], want.Logprobs[0]-got.Logprobs[0]), tolerance)
				}
			})
		}
	}
}

func TestRoundingNeedsARule(t *testing.T) {
	for _, name := range []string{"kimi", "kimi-int4"} {
		_, err := target.Open(t.Context(), fixture.Path(name), target.Options{Backend: fixture.CPU(t, cpu.Options{}), RoundActivations: true})
		require.ErrorIs(t, err, speculative.ErrInvalid)
		require.ErrorContains(t, err, "no rule")
	}
}

// The oracle's match shows that each scale is used, if the fixture's differ.
func TestGateAndUpKeepTheirOwnGlobalScales(t *testing.T) {
	const expert = kimiLayer + "mlp.experts.1."
	tensors := fixture.ReadTensors(t, fixture.Path("kimi-nvfp4"))
	require.NotEqual(t, tensors[expert+"gate_proj.weight_scale_2"].Data, tensors[expert+"up_proj.weight_scale_2"].Data)
	requireOracle(t, open(t, fixture.Path("kimi-nvfp4"), target.Options{CacheType: quant.F32}), oracleCases(t, "kimi-nvfp4")[1], tolerance)
}

func TestAnExpertThatWasNeverCalibrated(t *testing.T) {
	const name = kimiExpert + "input_scale"
	for _, edit := range []func(fixture.Tensors){removed(name), func(ts fixture.Tensors) { ts.SetF32(name, nil, 0) }} {
		dir := edited(t, "kimi-nvfp4", edit)
		requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "kimi-nvfp4")[1], tolerance)
		_, err := target.Open(t.Context(), dir, target.Options{Backend: fixture.CPU(t, cpu.Options{}), RoundActivations: true})
		require.ErrorContains(t, err, name)
	}
}

func TestSkipListsDoNotDecide(t *testing.T) {
	for name, key := range map[string]string{"kimi-int4": "ignore", "kimi-mxfp4": "exclude", "kimi-nvfp4": "ignore"} {
		for _, list := range [][]string{nil, {"re:.*block_sparse_moe.(?!experts).*", "*qkv_proj", "model.layers.0.mlp.gate_up_proj"}} {
			dir := fixture.Copy(t, name)
			editQuantization(t, dir, func(config map[string]any) { config[key] = list })
			requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, name)[0], tolerance)
		}
	}
}

func TestModelOptMayBeDescribedByItsOwnFileAlone(t *testing.T) {
	dir := fixture.Copy(t, "kimi-nvfp4")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"quantization_config": fixture.Absent})
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "kimi-nvfp4")[0], tolerance)

	require.NoError(t, os.Remove(filepath.Join(dir, "hf_quant_config.json")))
	err := openError(t, dir)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "layers.1.mlp.experts.0.gate_proj.weight")
}

func TestQuantizedTensorFaultsAreNamed(t *testing.T) {
	const query = kimiLayer + "self_attn.q_b_proj."
	for _, c := range []struct {
		model, cause string
		edit         func(fixture.Tensors)
	}{
		{"kimi-int4", kimiExpert + "weight_scale is missing", removed(kimiExpert + "weight_scale")},
		{"kimi-int4", kimiExpert + "weight_scale has shape [32 1]", reshaped(kimiExpert+"weight_scale", 32, 1)},
		{"kimi-int4", kimiExpert + "weight_packed has shape [8 32]", reshaped(kimiExpert+"weight_packed", 8, 32)},
		{"kimi-int4", kimiExpert + "weight_shape holds [33 64]", func(ts fixture.Tensors) { ts[kimiExpert+"weight_shape"].Data[0]++ }},
		{"kimi-int4", kimiExpert + "weight_zero_point is not part", func(ts fixture.Tensors) { ts[kimiExpert+"weight_zero_point"] = ts[kimiExpert+"weight_shape"] }},
		{"kimi-mxfp4", kimiExpert + "weight_scale is missing", removed(kimiExpert + "weight_scale")},
		{"kimi-mxfp4", kimiExpert + "weight_scale has shape [32 4]", reshaped(kimiExpert+"weight_scale", 32, 4)},
		{"kimi-mxfp4", kimiExpert + "weight_scale has type F32", func(ts fixture.Tensors) { ts.SetF32(kimiExpert+"weight_scale", []int{32, 2}, make([]float32, 64)...) }},
		// The scales of FP8 blocks, where the config says channels.
		{"kimi-mxfp4", query + "weight_scale has shape [1 1]", reshaped(query+"weight_scale", 1, 1)},
		{"kimi-nvfp4", kimiExpert + "weight_scale_2 is missing", removed(kimiExpert + "weight_scale_2")},
		{"kimi-nvfp4", kimiExpert + "weight_scale_2 has shape [2]", reshaped(kimiExpert+"weight_scale_2", 2)},
		{"kimi-nvfp4", kimiExpert + "input_scale has shape [6]", reshaped(kimiExpert+"input_scale", 6)},
		{"kimi-nvfp4", kimiExpert + "pre_quant_scale is not part", func(ts fixture.Tensors) { ts.SetF32(kimiExpert+"pre_quant_scale", nil, 1) }},
		{"kimi", kimiExpert + "weight_scale is not part", func(ts fixture.Tensors) { ts.SetF32(kimiExpert+"weight_scale", nil, 1) }},
		{"kimi", kimiExpert + "weight is missing", removed(kimiExpert + "weight")},
		{"kimi", "e_score_correction_bias is missing", removed(kimiLayer + "mlp.gate.e_score_correction_bias")},
	} {
		require.ErrorContains(t, openError(t, edited(t, c.model, c.edit)), c.cause)
	}
}

func TestAnUnsupportedSchemeNamesItsFirstTensor(t *testing.T) {
	type object = map[string]any
	weights := func(config object) object {
		return config["config_groups"].(object)["group_0"].(object)["weights"].(object)
	}
	for _, c := range []struct {
		model, cause string
		edit         func(object)
	}{
		{"kimi-int4", "num_bits 3", func(c object) { weights(c)["num_bits"] = 3 }},
		{"kimi-int4", "marlin-24", func(c object) {
			c["format"], c["config_groups"].(object)["group_0"].(object)["format"] = "marlin-24", nil
		}},
		{"kimi-int4", "transform_config", func(c object) { c["transform_config"] = object{"config_groups": object{}} }},
		{"kimi-int4", "bitsandbytes", func(c object) { c["quant_method"] = "bitsandbytes" }},
		{"kimi-mxfp4", "fp6_e2m3", func(c object) { c["global_quant_config"].(object)["weight"].(object)["dtype"] = "fp6_e2m3" }},
		{"kimi-mxfp4", "layer_type_quant_config", func(c object) { c["layer_type_quant_config"] = object{"Linear": object{}} }},
		{"kimi-nvfp4", "NVFP4_AWQ", func(c object) { c["quant_algo"] = "NVFP4_AWQ" }},
	} {
		dir := fixture.Copy(t, c.model)
		editQuantization(t, dir, c.edit)
		err := openError(t, dir)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, c.cause)
		require.Regexp(t, `tensor language_model\.model\.layers\.[01]\.\S+\.weight(_packed)?,`, err.Error())
	}
}

func TestNaNInQuantizedTensorsIsLoudAndFound(t *testing.T) {
	for name, code := range map[string]byte{
		kimiLayer + "self_attn.o_proj.weight": 0x7f, kimiLayer + "self_attn.kv_b_proj.weight": 0xff,
		kimiLayer + "mlp.shared_experts.up_proj.weight_scale": 0xff,
	} {
		m := open(t, edited(t, "kimi-mxfp4", func(ts fixture.Tensors) { ts[name].Data[5] = code }), target.Options{CacheType: quant.FP8})
		logit := lastRow(t, forwardPrompt(t, m, []int{7, 8}, nil).Logits)[0]
		require.True(t, logit != logit, name)
		found, err := m.FindNotFinite(t.Context())
		require.NoError(t, err)
		require.Equal(t, name, found)
	}
}

func TestAnInfiniteRouterBiasIsLoud(t *testing.T) {
	infinity := float32(math.Inf(1))
	m := open(t, edited(t, "kimi", func(ts fixture.Tensors) {
		ts.SetF32(kimiLayer+"mlp.gate.e_score_correction_bias", []int{6}, 0, 0, infinity, 0, 0, 0)
	}), target.Options{})
	require.True(t, math.IsNaN(float64(lastRow(t, forwardPrompt(t, m, []int{7}, nil).Logits)[0])))
}

func TestAutoGPTQsBiasesMustBeZeros(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj"
	withBias := func(value float32) string {
		dir := edited(t, "llama", func(ts fixture.Tensors) {
			delete(ts, module+".weight")
			ts[module+".qweight"] = safetensors.Tensor{DType: safetensors.I32, Shape: []int{12, 64}, Data: make([]byte, 4*12*64)}
			ts[module+".qzeros"] = safetensors.Tensor{DType: safetensors.I32, Shape: []int{1, 8}, Data: make([]byte, 4*8)}
			ts.SetF32(module+".scales", []int{1, 64}, make([]float32, 64)...)
			ts.SetF32(module+".bias", []int{64}, append(make([]float32, 63), value)...)
		})
		fixture.EditJSON(t, dir, "config.json", map[string]any{"quantization_config": map[string]any{"quant_method": "gptq", "bits": 4, "group_size": -1}})
		return dir
	}
	open(t, withBias(0), target.Options{})
	require.ErrorContains(t, openError(t, withBias(1)), module+".bias")
}

func TestQuantizePacksOnlyWhatIsStoredAsFloats(t *testing.T) {
	// Only the head of the first is, which Int4 packs to Int8 and the float formats spare.
	whole, experts := fixture.Path("kimi-mxfp4"), fixture.Path("kimi-int4")
	packed := func(dir string, format quant.Format) []float32 {
		return lastLogits(t, dir, target.Options{Quantize: format})
	}
	require.Equal(t, packed(whole, quant.None), packed(whole, quant.NVFP4))
	require.Equal(t, packed(whole, quant.Int8), packed(whole, quant.Int4))
	require.NotEqual(t, packed(whole, quant.None), packed(whole, quant.Int8))
	require.NotEqual(t, packed(experts, quant.None), packed(experts, quant.NVFP4))
}

func TestTheEmbeddingAndHeadMayBeQuantized(t *testing.T) {
	withTables := func(store func(ts fixture.Tensors, module string, m quant.Matrix)) []float32 {
		return lastLogits(t, edited(t, "kimi-mxfp4", func(ts fixture.Tensors) {
			for _, module := range []string{"language_model.model.embed_tokens.", "language_model.lm_head."} {
				source, err := quant.FromTensor(ts[module+"weight"])
				require.NoError(t, err)
				m, err := quant.Quantize(source, quant.QuantizeOptions{Format: quant.MXFP4})
				require.NoError(t, err)
				store(ts, module, m)
			}
		}), target.Options{CacheType: quant.F32})
	}
	want := withTables(func(ts fixture.Tensors, module string, m quant.Matrix) {
		values, err := m.Floats()
		require.NoError(t, err)
		ts.SetF32(module+"weight", []int{m.Rows, m.Cols}, values...)
	})
	require.InDeltaSlice(t, want, withTables(func(ts fixture.Tensors, module string, m quant.Matrix) {
		ts[module+"weight"] = safetensors.Tensor{DType: safetensors.U8, Shape: []int{m.Rows, m.Cols / 2}, Data: m.Data}
		ts[module+"weight_scale"] = safetensors.Tensor{DType: safetensors.U8, Shape: []int{m.Rows, m.Cols / 32}, Data: m.Scales.Data}
	}), tolerance)
}

func TestAnFP8CacheUsesTheCheckpointsScales(t *testing.T) {
	const name = kimiLayer + "self_attn.k_proj.k_scale"
	withScale := func(scale float32) string {
		return edited(t, "kimi-nvfp4", func(ts fixture.Tensors) {
			ts.SetF32(name, nil, scale)
			ts.SetF32(kimiLayer+"self_attn.v_proj.v_scale", nil, 1)
		})
	}
	fp8, unscaled := target.Options{CacheType: quant.FP8}, fixture.Path("kimi-nvfp4")
	require.Equal(t, lastLogits(t, unscaled, fp8), lastLogits(t, withScale(1), fp8))
	require.NotEqual(t, lastLogits(t, unscaled, fp8), lastLogits(t, withScale(0.3), fp8))
	require.Equal(t, lastLogits(t, unscaled, target.Options{}), lastLogits(t, withScale(0), target.Options{}))
	fp8.Backend = fixture.CPU(t, cpu.Options{})
	_, err := target.Open(t.Context(), withScale(0), fp8)
	require.ErrorContains(t, err, name)
}

func TestKimiInEachSpelling(t *testing.T) {
	want := oracleCases(t, "kimi")[0]
	vision := slices.DeleteFunc(slices.Sorted(maps.Keys(fixture.ReadTensors(t, fixture.Path("kimi")))),
		func(name string) bool { return strings.HasPrefix(name, "language_model.") })
	require.NotEmpty(t, vision)
	require.Equal(t, vision, open(t, fixture.Path("kimi"), target.Options{}).Skipped())

	for old, saved := range map[string]string{"language_model.": "", ".layers.": ".blocks.", "mm_projector.": "model.mm_projector."} {
		dir := edited(t, "kimi", func(ts fixture.Tensors) {
			for name, tensor := range maps.Clone(ts) {
				delete(ts, name)
				ts[strings.Replace(name, old, saved, 1)] = tensor
			}
		})
		requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), want, tolerance)
	}

	dir := fixture.Copy(t, "kimi")
	text := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))["text_config"].(map[string]any)
	text["text_config"] = fixture.Absent
	fixture.EditJSON(t, dir, "config.json", text)
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), want, tolerance)
}

func TestLayersThatPredictFurtherTokensAreSkipped(t *testing.T) {
	const name = "model.layers.3.eh_proj.weight"
	dir := edited(t, "deepseek", func(ts fixture.Tensors) { ts.SetF32(name, nil, 1) })
	fixture.EditJSON(t, dir, "config.json", map[string]any{"num_nextn_predict_layers": 0})
	require.ErrorContains(t, openError(t, dir), name)
	fixture.EditJSON(t, dir, "config.json", map[string]any{"num_nextn_predict_layers": 1})
	require.Equal(t, []string{name}, open(t, dir, target.Options{}).Skipped())
}

func TestMixtureConfigFaultsAreNamed(t *testing.T) {
	for key, value := range map[string]any{
		"n_routed_experts": fixture.Absent, "num_experts_per_tok": 5, "n_group": 3, "topk_group": 9,
		"moe_intermediate_size": -1, "routed_scaling_factor": 0, "rope_interleave": false,
	} {
		dir := fixture.Copy(t, "deepseek")
		fixture.EditJSON(t, dir, "config.json", map[string]any{key: value})
		require.ErrorContains(t, openError(t, dir), key)
	}
}
