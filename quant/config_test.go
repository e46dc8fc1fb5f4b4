package quant_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

func parse(t *testing.T, config string) *quant.Scheme {
	s, err := quant.ParseScheme([]byte(`{"quantization_config":` + config + `}`))
	require.NoError(t, err)
	return s
}

// under returns a case's matrix under another scheme and module name.
func under(t *testing.T, s *quant.Scheme, name, module string) (quant.Matrix, error) {
	c, renamed := readCase(t, name), fixture.Tensors{}
	for key, tensor := range c.stored {
		renamed[strings.Replace(key, "layer", module, 1)] = tensor
	}
	return s.Matrix(renamed, module, c.weight.Rows, c.weight.Cols)
}

func TestNoScheme(t *testing.T) {
	for _, text := range []string{`{}`, `{"quantization_config":null}`, `{"quantization_config":{},"text_config":{}}`} {
		s, err := quant.ParseScheme([]byte(text))
		require.NoError(t, err)
		require.Nil(t, s)
		require.NoError(t, s.Check())
		_, err = under(t, s, "awq", "m")
		require.ErrorContains(t, err, "m.qweight")
	}
}

func TestOlderAndRarerSpellings(t *testing.T) {
	cacheOnly, err := quant.ParseScheme([]byte(`{"quantization":{"quant_algo":null,"kv_cache_quant_algo":"FP8"}}`))
	require.NoError(t, err)
	require.NoError(t, cacheOnly.Check())

	_, err = under(t, parse(t, `{"quant_method":"quark","algo_config":{"name":"awq"},"global_quant_config":{
		"weight":{"dtype":"fp8_e4m3","qscheme":"per_channel","ch_axis":0}}}`), "quark-fp8-channel", "m")
	require.NoError(t, err)

	ownFile, err := quant.ParseScheme([]byte(`{"bits":4,"group_size":64}`))
	require.NoError(t, err)
	_, err = under(t, ownFile, "gptq", "m")
	require.NoError(t, err)

	tensors := fixture.Tensors{}
	tensors.SetF32("m.activation_scale", nil, 3)
	rule, err := parse(t, `{"quant_method":"fp8","activation_scheme":"static"}`).Activations(tensors, "m")
	require.NoError(t, err)
	require.Equal(t, quant.Activations{Format: quant.FP8, Scale: 3}, rule)
}

func TestMalformedConfigs(t *testing.T) {
	for config, cause := range map[string]string{
		`"awq"`:              "quantization_config",
		`{"quant_method":4}`: "quant_method cannot be this number",
		`{"quant_method":"awq","group_size":"x"}`:                 `group_size cannot be this value, "x"`,
		`{"quant_method":"gptq","dynamic":[1]}`:                   "cannot be this array",
		`{"quant_method":"compressed-tensors","config_groups":3}`: "cannot be this number",
	} {
		_, err := quant.ParseScheme([]byte(`{"quantization_config":` + config + `}`))
		require.ErrorContains(t, err, cause)
	}
}

func TestUnsupportedSchemes(t *testing.T) {
	for config, cause := range map[string]string{
		`{"quant_method":"gptq","bits":8}`:                                     "bits 8",
		`{"quant_method":"gptq","bits":4,"checkpoint_format":"marlin"}`:        "marlin",
		`{"quant_method":"awq","version":"GEMV"}`:                              "GEMV",
		`{"quant_method":"awq","zero_point":false}`:                            "zero_point",
		`{"quant_method":"fp8","fmt":"e5m2"}`:                                  "e5m2",
		`{"quant_method":"fp8","weight_block_size":[0,128]}`:                   "weight_block_size",
		`{"quant_method":"fp8","weight_scale_semantics":"inverse"}`:            "weight_scale_semantics",
		`{"quant_algo":"MIXED_PRECISION"}`:                                     "MIXED_PRECISION",
		`{"quant_method":"quark","algo_config":[{"name":"rotation"}]}`:         "rotation",
		`{"quant_method":"quark","global_quant_config":{"weight":[{},{}]}}`:    "a weight of",
		`{"quant_method":"compressed-tensors","sparsity_config":{"a":1}}`:      "sparsity_config",
		`{"quant_method":"compressed-tensors","config_groups":{"group_0":{}}}`: "without weights",
	} {
		s := parse(t, config)
		require.ErrorIs(t, s.Check(), errors.ErrUnsupported, config)
		_, err := under(t, s, "gptq", "m")
		require.ErrorContains(t, err, "tensor m.qweight")
		require.ErrorContains(t, err, cause)
	}
}

func TestModelOptInMixedPrecision(t *testing.T) {
	s := parse(t, `{"quant_method":"modelopt","quant_algo":"MIXED_PRECISION","quantized_layers":{
		"x.mlp.experts":{"quant_algo":"W4A16_NVFP4","group_size":16}, "x.mlp.experts.1.up":{"quant_algo":"FP8"},
		"lm_head":{"quant_algo":"NVFP4"}, "mtp":{"quant_algo":"MXFP8"}, "y":{"quant_algo":"NVFP4","group_size":32}}}`)
	require.NoError(t, s.Check())
	for _, module := range []string{"x.mlp.experts.0.up", "lm_head"} {
		m, err := under(t, s, "modelopt-nvfp4", module)
		require.NoError(t, err)
		require.Equal(t, makersMatrix(t, "modelopt-nvfp4"), m)
	}
	for module, cause := range map[string]string{
		"x.mlp.experts.1.up": "the config implies F8_E4M3", "x.mlp.experts2": "no rule", "mtp.fc": `"MXFP8"`, "y": "group_size 32",
	} {
		_, err := under(t, s, "modelopt-nvfp4", module)
		require.ErrorContains(t, err, cause)
	}
	for module, want := range map[string]quant.Format{"x.mlp.experts.0.up": "", "x.mlp.experts.1.up": quant.FP8, "lm_head": quant.NVFP4} {
		tensors := fixture.Tensors{}
		tensors.SetF32(module+".input_scale", nil, 3)
		rule, err := s.Activations(tensors, module)
		require.NoError(t, err)
		require.Equal(t, want, rule.Format, module)
	}
}

// They are DeepSeek's, with scales of another name and shape.
func TestModelOptsBlocksOfFP8(t *testing.T) {
	c := readCase(t, "deepseek-fp8")
	scales := c.stored["layer.weight_scale_inv"]
	scales.Shape = []int{scales.Shape[0], 1, scales.Shape[1], 1}
	c.stored = fixture.Tensors{"layer.weight": c.stored["layer.weight"], "layer.weight_scale": scales}
	c.scheme = parse(t, `{"quant_method":"modelopt_mixed","quant_algo":"MIXED_PRECISION","quantized_layers":{"layer":{"quant_algo":"FP8_PB_WO"}}}`)
	m, err := c.matrix()
	require.NoError(t, err)
	require.Equal(t, floats(t, c.weight), floats(t, m))
	rule, err := c.scheme.Activations(c.stored, "layer")
	require.NoError(t, err)
	require.Zero(t, rule)
}

func TestWhichRuleAModuleGets(t *testing.T) {
	const (
		fp8   = `{"weight":{"dtype":"fp8_e4m3","qscheme":"per_channel","ch_axis":0}}`
		mxfp4 = `{"weight":{"dtype":"fp4","qscheme":"per_group","group_size":32,"scale_format":"e8m0"}}`
	)
	// The first pattern in the file wins, whatever the order of the keys.
	quark := parse(t, fmt.Sprintf(`{"quant_method":"quark","global_quant_config":%s,"layer_quant_config":{"x*.gate":%s,"*attn*":%s}}`, mxfp4, mxfp4, fp8))
	group := func(target, weights string) string {
		return fmt.Sprintf(`{"targets":[%q],"weights":%s}`, target, weights)
	}
	compressed := parse(t, fmt.Sprintf(`{"quant_method":"compressed-tensors","format":"mixed-precision","config_groups":{"a":%s,"b":%s,"c":%s}}`,
		group("Linear", `{"num_bits":4,"group_size":32}`), group("re:x.attn", `{"num_bits":8,"type":"float","strategy":"channel"}`),
		group("x.attn.o", `{"num_bits":4,"type":"float","group_size":32}`)))
	gptq := parse(t, `{"quant_method":"gptq","bits":4,"group_size":32,"dynamic":{"-:skipped":{},"+:x\\.attn":{"group_size":64}}}`)
	for _, c := range []struct {
		scheme       *quant.Scheme
		module, fits string
	}{
		{quark, "x.attn.q", "quark-fp8-channel"}, {quark, "x.attn.gate", "quark-mxfp4"}, {quark, "x.attn.gate_proj", "quark-fp8-channel"},
		{quark, "x.mlp.up", "quark-mxfp4"},
		{compressed, "x.attn.q", "ct-fp8-channel"}, {compressed, "x.attn.o", "ct-mxfp4"}, {compressed, "y.x.attn.q", "ct-int4"},
		{gptq, "x.attn.q", "gptq"},
	} {
		_, err := under(t, c.scheme, c.fits, c.module)
		require.NoError(t, err, c.module)
	}
	_, err := under(t, gptq, "gptq", "x.mlp.up")
	require.ErrorContains(t, err, "x.mlp.up.scales has shape")
}

func TestAnotherActivationRuleIsNotTakenForEven(t *testing.T) {
	s := parse(t, `{"quant_method":"quark","global_quant_config":{
		"weight":{"dtype":"fp4","qscheme":"per_group","group_size":32,"scale_format":"e8m0"},
		"input_tensors":{"dtype":"fp4","qscheme":"per_group","group_size":32,"scale_format":"e8m0","is_dynamic":true,"scale_calculation_mode":"ceil"}}}`)
	_, err := under(t, s, "quark-mxfp4", "m")
	require.NoError(t, err)
	_, err = s.Activations(fixture.Tensors{}, "m")
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "ceil")
}

// A scale rounded up would lose the last value, and ties away from zero would change 0.25, 1.25, 2.5 and 5.
func TestMXFP4ActivationsRoundToEven(t *testing.T) {
	token := []float32{6.5, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.25, -2.5, -5, 0.5}
	quant.Activations{Format: quant.MXFP4}.Round(token)
	require.InDeltaSlice(t, []float32{6, 0, 1, 1, 2, 2, 4, 4, 0, -2, -4, 0.5}, token, 0)
}

func TestNVFP4ActivationsUnderTheLeastScaleVanish(t *testing.T) {
	token := []float32{5.9 / 1024, -2.0 / 1024}
	quant.Activations{Format: quant.NVFP4, Scale: 1}.Round(token)
	require.InDeltaSlice(t, []float32{0, 0}, token, 0)
}

func TestPowerOfTwoScales(t *testing.T) {
	token := []float32{449, 0x1p-9, 448, 0x1p-9}
	quant.Activations{Format: quant.FP8, Group: 2, PowerOfTwo: true}.Round(token)
	require.Equal(t, []float32{448, 0, 448, 0x1p-9}, token)
}

func TestEveryTensorOfAMatrixIsChecked(t *testing.T) {
	eachCase(t, "weight", 19, func(t *testing.T, c makersCase) {
		for name, tensor := range c.stored {
			for _, spoilt := range []safetensors.Tensor{
				{DType: tensor.DType, Shape: append([]int{2}, tensor.Shape...), Data: tensor.Data},
				{DType: safetensors.F8E5M2, Shape: tensor.Shape, Data: tensor.Data},
			} {
				c.stored[name] = spoilt
				_, err := c.matrix()
				require.ErrorContains(t, err, "tensor "+name+" has")
			}
			if delete(c.stored, name); strings.Contains(name, "weight_scale") || strings.Contains(name, "zero") {
				_, err := c.matrix()
				require.ErrorContains(t, err, "tensor "+name+" is missing")
			}
			c.stored[name] = tensor
		}
	})
}

func TestGroupsOutOfRange(t *testing.T) {
	for _, group := range []byte{1, 200} {
		c := readCase(t, "gptq")
		c.stored["layer.g_idx"].Data[0] = group
		_, err := c.matrix()
		require.ErrorContains(t, err, "layer.g_idx")
	}
}

func TestPublishedConfigs(t *testing.T) {
	data := os.Getenv("EAGLET_TEST_DATA")
	if data == "" {
		t.Skip("set EAGLET_TEST_DATA to a folder with quant-configs")
	}
	paths, err := filepath.Glob(filepath.Join(data, "quant-configs", "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		s, err := quant.ParseScheme(text)
		require.NoError(t, err, path)
		require.NotNil(t, s, path)
		require.Equal(t, strings.Contains(path, "Int8"), s.Check() != nil, "%s: %v", path, s.Check())
	}
}
