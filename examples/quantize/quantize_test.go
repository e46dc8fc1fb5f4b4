package main

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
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

// logits returns the rows of a fixed prompt, end to end.
func logits(t *testing.T, dir string, atLoad quant.Format) []float32 {
	model, err := target.Open(t.Context(), dir, target.Options{Backend: fixture.CPU(t, cpu.Options{Threads: 1}), Quantize: atLoad, CacheType: quant.F32})
	require.NoError(t, err)
	defer func() { require.NoError(t, model.Close()) }()
	sequence, _, err := model.Open(t.Context(), speculative.SequenceOptions{})
	require.NoError(t, err)
	step := speculative.Step{Sequence: sequence, Outputs: 24}
	for i := range step.Outputs {
		step.Tokens, step.Parents = append(step.Tokens, 3+4*i), append(step.Parents, speculative.Root+i)
	}
	result := model.Forward(t.Context(), []speculative.Step{step})[0]
	require.NoError(t, result.Err)
	rows, width := result.Logits.Shape()
	values := make([]float32, rows*width)
	for row := range rows {
		require.NoError(t, result.Logits.Read(t.Context(), row, values[row*width:][:width]))
	}
	return values
}

// damped returns a copy of a model whose layers add factor times as much to the residual.
func damped(t *testing.T, model string, factor float32) string {
	dir := fixture.Copy(t, model)
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for name, tensor := range ts {
			if strings.HasSuffix(name, ".o_proj.weight") || strings.HasSuffix(name, ".down_proj.weight") {
				m, err := quant.FromTensor(tensor)
				require.NoError(t, err)
				values, err := m.Floats()
				require.NoError(t, err)
				for i := range values {
					values[i] *= factor
				}
				require.NoError(t, quant.Encode(tensor.Data, values, m.Format))
			}
		}
	})
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "model.safetensors.index.json"))) // it would hide the edited file
	return dir
}

func distance(a, b []float32) (length float64) {
	for i := range a {
		length = math.Hypot(length, float64(a[i]-b[i]))
	}
	return length
}

// At full strength, random layers magnify each other's errors until little can be
// asserted. So they are damped, and the error is set against what they still add.
func TestLogitsAreCloseToTheSources(t *testing.T) {
	for _, name := range []string{"llama", "qwen2", "qwen3", "qwen3-moe", "deepseek", "kimi"} {
		source := damped(t, name, 1.0/256)
		want := logits(t, source, quant.None)
		added := distance(want, logits(t, damped(t, name, 0), quant.None))
		for _, format := range formats {
			t.Run(name+"/"+string(format), func(t *testing.T) {
				limit := 0.3
				if format == quant.FP8 {
					limit = 0.07
				}
				share := distance(want, logits(t, quantize(t, source, format), quant.None)) / added
				require.Positive(t, share)
				require.Less(t, share, limit)
			})
		}
	}
}

// Packing at load leaves kv_b_proj alone.
func TestSameBitsAsPackingAtLoad(t *testing.T) {
	latent := []string{"-ignore", "kv_b_proj"}
	for name, arguments := range map[string][]string{"llama": nil, "qwen2": nil, "qwen3.5": nil, "qwen3.5-moe": nil, "kimi": latent, "kimi-linear": latent} {
		for _, format := range []quant.Format{quant.MXFP4, quant.FP8} {
			out := quantize(t, fixture.Path(name), format, arguments...)
			require.Equal(t, logits(t, fixture.Path(name), format), logits(t, out, quant.None), "%s in %s", name, format)
		}
	}
}

func TestWhatStaysIsUnchangedAndIgnored(t *testing.T) {
	for _, c := range []struct {
		model, stays string
		arguments    []string
	}{
		{"llama", `lm_head`, nil},
		{"qwen2", `lm_head|layers\.0\.|o_proj`, []string{"-ignore", `layers\.0\.`, "-ignore", "o_proj$"}},
		{"qwen3", `lm_head|down_proj`, nil}, // 48 columns
		{"qwen3.5", `in_proj_[ab]|^mtp|^model\.visual`, nil},
		{"kimi", `lm_head|mlp\.gate$|^vision_tower|^mm_projector`, nil},
	} {
		out := quantize(t, fixture.Path(c.model), quant.MXFP4, c.arguments...)
		written, stays := fixture.ReadTensors(t, out), regexp.MustCompile(c.stays)
		var ignored []string
		if c.model == "llama" || c.model == "qwen3" || c.model == "qwen3.5" { // tied
			ignored = []string{"lm_head"}
		}
		for name, tensor := range fixture.ReadTensors(t, fixture.Path(c.model)) {
			module := strings.TrimSuffix(name, ".weight")
			linear := len(tensor.Shape) == 2 && !strings.Contains(name, "embed_tokens")
			if linear && !stays.MatchString(module) {
				require.NotContains(t, written, name)
				require.Contains(t, written, name+"_packed")
				continue
			}
			require.Equal(t, tensor, written[name])
			if linear {
				ignored = append(ignored, module)
			}
		}
		config := fixture.JSON[struct {
			Quantization struct{ Ignore []string } `json:"quantization_config"`
		}](t, filepath.Join(out, configFile))
		require.ElementsMatch(t, ignored, config.Quantization.Ignore, c.model)
	}
}

func TestFusedModulesShareAGlobalScale(t *testing.T) {
	for _, c := range []struct{ model, prefix, modules string }{
		{"llama", "model.layers.1.self_attn.", "q_proj k_proj v_proj"},
		{"llama", "model.layers.1.self_attn.", "o_proj"},
		{"llama", "model.layers.2.mlp.", "gate_proj up_proj"},
		{"kimi", "language_model.model.layers.1.self_attn.", "q_a_proj kv_a_proj_with_mqa"},
		{"kimi", "language_model.model.layers.1.mlp.experts.3.", "gate_proj up_proj"},
		{"kimi-linear", "model.layers.1.block_sparse_moe.experts.3.", "w1 w3"},
	} {
		source, written := fixture.ReadTensors(t, fixture.Path(c.model)), fixture.ReadTensors(t, quantize(t, fixture.Path(c.model), quant.NVFP4))
		largest := func(tensor safetensors.Tensor) float32 {
			m, err := quant.FromTensor(tensor)
			require.NoError(t, err)
			return m.Largest()
		}
		var shared float32
		for module := range strings.FieldsSeq(c.modules) {
			shared = max(shared, largest(source[c.prefix+module+".weight"]))
		}
		for module := range strings.FieldsSeq(c.modules) {
			require.InEpsilon(t, 6*448/shared, largest(written[c.prefix+module+".weight_global_scale"]), 1e-6, c.prefix+module)
		}
	}
}

func TestALargeWeightIsQuantizedAsAWhole(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj"
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, 300*512)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	m, err := quant.FromFloats(values, 512, quant.BF16)
	require.NoError(t, err)
	source := fixture.Copy(t, "llama")
	fixture.EditTensors(t, source, func(ts fixture.Tensors) {
		ts[module+".weight"] = safetensors.Tensor{DType: safetensors.BF16, Shape: []int{m.Rows, m.Cols}, Data: m.Data}
	})
	for _, format := range formats {
		whole, err := quant.Quantize(m, quant.QuantizeOptions{Format: format})
		require.NoError(t, err)
		want, err := quant.Tensors(module, whole)
		require.NoError(t, err)
		written := fixture.ReadTensors(t, quantize(t, source, format))
		for _, tensor := range want {
			require.Equal(t, tensor, written[tensor.Name])
		}
	}
}

func TestShardsHoldTheSameTensors(t *testing.T) {
	sharded := quantize(t, fixture.Path("kimi"), quant.FP8, "-shard-mb", "0.1", "-quantize", "int4")
	require.Contains(t, list(t, sharded), "model.safetensors.index.json")
	require.Equal(t, fixture.ReadTensors(t, quantize(t, fixture.Path("kimi"), quant.Int4)), fixture.ReadTensors(t, sharded))
}

func TestFilesOfASnapshot(t *testing.T) {
	blobs, snapshot := fixture.Copy(t, "llama"), t.TempDir()
	const added = `"seed": 123456789012345678901234567890, "eos_token": "</s>",`
	write(t, blobs, configFile, "\uFEFF{"+added+read(t, blobs, configFile)[1:])
	copied := []string{"tokenizer.json", "tiktoken.model", "merges.txt", "chat_template.jinja", "modeling.py", "LICENSE", "additional_chat_templates/tools.jinja"}
	stale := []string{"pytorch_model.bin", "pytorch_model.bin.index.json", "consolidated.safetensors", "model.gguf", "original/params.json"}
	for _, name := range append(stale, copied...) {
		write(t, blobs, name, name)
	}
	for _, name := range list(t, blobs) {
		if err := os.Symlink(filepath.Join(blobs, name), filepath.Join(snapshot, name)); err != nil {
			t.Skip(err)
		}
	}
	out := quantize(t, snapshot, quant.FP8)
	config := fixture.JSON[map[string]any](t, filepath.Join(out, configFile))
	require.Subset(t, config, fixture.JSON[map[string]any](t, fixture.Path("llama", configFile)))
	require.NoError(t, os.RemoveAll(blobs))
	require.Contains(t, read(t, out, configFile), `"seed": 123456789012345678901234567890`)
	require.Contains(t, read(t, out, configFile), `"eos_token": "</s>"`)
	require.Equal(t, read(t, fixture.Path("llama"), "generation_config.json"), read(t, out, "generation_config.json"))
	for _, name := range copied {
		require.Equal(t, name, read(t, out, name))
	}
	for _, name := range stale {
		require.NoFileExists(t, filepath.Join(out, name))
	}
}

// Loading the source slices the stacks for itself, so the two agree only if both find each expert's matrices.
func TestStackedExpertsAreWrittenOneByOne(t *testing.T) {
	source := fixture.Path("granite-moe")
	out := quantize(t, source, quant.MXFP4)
	require.Contains(t, fixture.ReadTensors(t, out), "model.layers.2.block_sparse_moe.experts.3.up_proj.weight_packed")
	require.Equal(t, logits(t, source, quant.MXFP4), logits(t, out, quant.None))
}
