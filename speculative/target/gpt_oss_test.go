package target_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// The packed experts have 5 groups, so 2 and 4 ranks get unequal parts. Of 8 ranks, two hold no expert.
func TestGPTOSSOnSeveralRanks(t *testing.T) {
	for name, layouts := range map[string][]parallel.Layout{
		"gpt-oss":      {{Tensor: 2}, {Tensor: 4}, {Tensor: 2, Expert: 2}, {Pipeline: 3}, {Tensor: 2, Pipeline: 2}, {Tensor: 8, Expert: 8}},
		"gpt-oss-bf16": {{Tensor: 2}, {Tensor: 2, Expert: 2, Pipeline: 2}},
	} {
		for i, layout := range layouts {
			t.Run(name+"/"+layout.String(), func(t *testing.T) {
				var b backend.Backend
				if i%2 == 0 {
					b = fixture.ServedGroup(t, parallel.Options{Layout: layout})
				} else {
					b = fixture.Group(t, parallel.Options{Layout: layout})
				}
				requireOracle(t, open(t, fixture.Path(name), target.Options{Backend: b, CacheType: quant.F32}), oracleCases(t, name)[1], tolerance)
			})
		}
	}
}

func TestGPTOSSKeepsOneRanksBitsWhenPackedToIntegers(t *testing.T) {
	requests := []speculative.Request{{Prompt: oracleCases(t, "gpt-oss")[1].Prompt[:40], MaxTokens: 6}}
	for _, name := range []string{"gpt-oss", "gpt-oss-bf16"} {
		opts := target.Options{Quantize: quant.Int8}
		want, err := decodeOn(t, fixture.CPU(t, cpu.Options{}), fixture.Path(name), opts, requests)
		require.NoError(t, err)
		got, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}), fixture.Path(name), opts, requests)
		require.NoError(t, err)
		fixture.RequireSameBits(t, want, got)
	}
}

func TestGPTOSSRefusesMoreRanksThanAnExpertHasGroups(t *testing.T) {
	_, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 8}}), fixture.Path("gpt-oss"), target.Options{}, nil)
	var refusal *parallel.SplitError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, []int{1, 2, 4}, refusal.Sizes)
	require.Equal(t, []int{1, 2, 4, 8}, refusal.ExpertSizes)
}

// largeCopies counts the experts' matrices that a backend is told to copy.
type largeCopies struct {
	*cpu.Backend
	count int
}

func (c *largeCopies) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if m.Rows > 8 && (opts.Copy || opts.Evict == nil) {
		c.count++
	}
	return c.Backend.Load(m, opts)
}

func TestGPTOSSsPackedExpertsStayInTheirFile(t *testing.T) {
	for name, want := range map[string]int{"gpt-oss": 0, "gpt-oss-bf16": 2 * 3 * 3} {
		b := &largeCopies{Backend: fixture.CPU(t, cpu.Options{})}
		open(t, fixture.Path(name), target.Options{Backend: b})
		require.Equal(t, want, b.count, name)
	}
}

// onlyOps is someone else's backend, with kernels for some operations.
type onlyOps struct {
	*cpu.Backend
	ops []op.Op
}

func (b onlyOps) Ops() []op.Op { return b.ops }

func TestGPTOSSNamesTheOperationThatABackendLacks(t *testing.T) {
	for missing, ops := range map[string][]op.Op{
		"op.Attention":      {op.GeneralExperts{}},
		"op.GeneralExperts": {op.Attention{}},
	} {
		_, err := decodeOn(t, onlyOps{fixture.CPU(t, cpu.Options{}), ops}, fixture.Path("gpt-oss"), target.Options{}, nil)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, missing)
	}
}

func TestGPTOSSsScaleOfNaNIsFound(t *testing.T) {
	const name = "model.layers.1.mlp.experts.down_proj_scales"
	m := open(t, edited(t, "gpt-oss", func(ts fixture.Tensors) { ts[name].Data[7] = 0xff }), target.Options{})
	found, err := m.FindNotFinite(t.Context())
	require.NoError(t, err)
	require.Equal(t, name, found)
}

func TestGPTOSSsFaultsAreNamed(t *testing.T) {
	for cause, edit := range map[string]map[string]any{
		"swiglu_limit must be positive":                                 {"swiglu_limit": 0},
		"swiglu_alpha and":                                              {"swiglu_alpha": 1e31},
		"(num_experts_per_tok) cannot be chosen":                        {"num_experts_per_tok": 7},
		"gate_up_proj_bias has shape [6 320], but":                      {"intermediate_size": 128},
		`"linear_attention" in layer_types`:                             {"layer_types": []string{"linear_attention"}},
		"gate_up_proj_blocks needs a quantization_config whose quant_m": {"quantization_config": fixture.Absent},
	} {
		dir := fixture.Copy(t, "gpt-oss")
		fixture.EditJSON(t, dir, "config.json", edit)
		require.ErrorContains(t, openError(t, dir), cause)
	}
	const experts = "model.layers.1.mlp.experts."
	reshaped := func(name string, dtype safetensors.DType, shape ...int) func(fixture.Tensors) {
		return func(ts fixture.Tensors) {
			ts[name] = safetensors.Tensor{DType: dtype, Shape: shape, Data: ts[name].Data}
		}
	}
	for cause, edit := range map[string]func(fixture.Tensors){
		experts + "down_proj_scales is missing":   removed(experts + "down_proj_scales"),
		experts + "down_proj is missing":          removed(experts + "down_proj_blocks"),
		experts + "gate_up_proj_bias is missing":  removed(experts + "gate_up_proj_bias"),
		"layers.2.self_attn.sinks is missing":     removed("model.layers.2.self_attn.sinks"),
		"down_proj_blocks has shape [6 64 80], b": reshaped(experts+"down_proj_blocks", safetensors.U8, 6, 64, 80),
		"down_proj_scales has type I8":            reshaped(experts+"down_proj_scales", safetensors.I8, 6, 64, 5),
		"gate_up_proj_bias has type I16":          reshaped(experts+"gate_up_proj_bias", safetensors.I16, 6, 320),
	} {
		require.ErrorContains(t, openError(t, edited(t, "gpt-oss", edit)), cause)
	}
}
