package target

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/layers"
)

// latentEpsilon is what the makers' code has in the latent norms, whatever rms_norm_eps says.
const latentEpsilon = 1e-6

type config struct {
	layers.Config
	sparsity
	tied bool
}

// An architecture is a class of transformers.
type architecture struct {
	// classes are its names in architectures, and types those in model_type.
	classes, types []string
	// parse reads a config over what transformers assumes for the class.
	parse func(file pyjson.Object) (config, error)
}

var deepSeekTypes = []string{"deepseek_v3", "kimi_k2"}

var architectures = []architecture{
	{[]string{"KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"}, []string{"kimi_k25"}, parseKimi},
	{[]string{"KimiLinearForCausalLM"}, []string{"kimi_linear"}, parseKimiLinear},
	{[]string{"DeepseekV3ForCausalLM"}, deepSeekTypes, parseDeepSeek},
	{[]string{"LlamaForCausalLM"}, []string{"llama"}, parseLlama},
	{[]string{"Qwen2ForCausalLM"}, []string{"qwen2"}, parseQwen2},
	{[]string{"Qwen3ForCausalLM"}, []string{"qwen3"}, parseQwen3},
	{[]string{"Qwen3MoeForCausalLM"}, []string{"qwen3_moe"}, parseQwen3MoE},
}

func readConfig(dir string) (config, error) {
	file, id, err := checkpoint.ReadConfig(dir)
	if err != nil {
		return config{}, err
	}
	c, err := parseConfig(file, id)
	if err != nil {
		return config{}, fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.ConfigFile), err)
	}
	return c, nil
}

func parseConfig(file pyjson.Object, id checkpoint.Identity) (config, error) {
	a, err := findArchitecture(id)
	if err != nil {
		return config{}, err
	}
	c, err := a.parse(file)
	outer := struct {
		Tied    *bool  `json:"tie_word_embeddings"`
		Weights string `json:"transformers_weights"`
	}{Tied: &c.tied, Weights: "model.safetensors"}
	if err := cmp.Or(err, file.Decode(&outer)); err != nil {
		return c, err
	}
	if strings.TrimSuffix(outer.Weights, ".index.json") != "model.safetensors" {
		return c, fmt.Errorf("%w: transformers_weights %q; name the weights model.safetensors, and remove the key", errors.ErrUnsupported, outer.Weights)
	}
	return c, nil
}

// findArchitecture lets model_type decide between known classes, as transformers does.
// An unknown class may have code of its own, so it is refused whatever its type.
func findArchitecture(id checkpoint.Identity) (architecture, error) {
	name := cmp.Or(id.Class(), id.ModelType)
	if id.IsEagle() {
		return architecture{}, fmt.Errorf("%w: this %s is an EAGLE head, which can only be a draft; give it as the draft of the model that it was trained for",
			errors.ErrUnsupported, cmp.Or(name, "checkpoint"))
	}
	var found architecture
	var known []string
	for _, a := range architectures {
		if known = append(known, a.classes[0]); slices.Contains(a.classes, name) || slices.Contains(a.types, name) {
			found = a
		}
	}
	if found.parse == nil {
		return found, fmt.Errorf("%w: architecture %q; the known ones are %s", errors.ErrUnsupported, name, strings.Join(known, ", "))
	}
	if i := slices.IndexFunc(architectures, func(a architecture) bool { return slices.Contains(a.types, id.ModelType) }); i >= 0 {
		return architectures[i], nil
	}
	return found, nil
}

func parseLlama(file pyjson.Object) (c config, err error) {
	c.Config, err = layers.ParseConfig(file, layers.Config{MaxPositions: 2048, Windows: layers.CacheWindows})
	return c, err
}

// parseUnbiased is for all the other architectures, whose MLPs have no bias whatever mlp_bias says.
func parseUnbiased(file pyjson.Object, defaults layers.Config, s sparsity) (config, error) {
	c, err := layers.ParseConfig(file.Without("mlp_bias"), defaults)
	return config{Config: c, sparsity: s}, err
}

func parseQwen2(file pyjson.Object) (config, error) {
	return parseUnbiased(file, layers.Config{MaxPositions: 32768, InputBias: true, Windows: layers.QwenWindows}, sparsity{})
}

func parseQwen3(file pyjson.Object) (config, error) {
	return parseUnbiased(file, layers.Config{MaxPositions: 32768, HeadDim: 128, HeadNorms: true, Windows: layers.QwenWindows}, sparsity{})
}

func parseQwen3MoE(file pyjson.Object) (config, error) {
	s, err := qwenSparsity(file)
	if err != nil {
		return config{}, err
	}
	return parseUnbiased(file, layers.Config{MaxPositions: 32768, HeadNorms: true, Windows: layers.QwenMoEWindows}, s)
}

func parseDeepSeek(file pyjson.Object) (config, error) {
	s, err := deepSeekSparsity(file)
	if err != nil {
		return config{}, err
	}
	return parseUnbiased(file, layers.Config{MaxPositions: 4096, Latent: true, LatentEpsilon: latentEpsilon, Windows: layers.CacheWindows}, s)
}

// parseKimi reads the language model of one that also sees. Keys at the top do not reach it.
func parseKimi(file pyjson.Object) (config, error) {
	var outer struct {
		Text pyjson.Object `json:"text_config"`
	}
	var inner checkpoint.Identity
	if err := cmp.Or(file.Decode(&outer), outer.Text.Decode(&inner)); err != nil {
		return config{}, err
	}
	if outer.Text == nil {
		return config{}, errors.New("text_config is missing")
	}
	if inner.ModelType != "" && !slices.Contains(deepSeekTypes, inner.ModelType) {
		return config{}, fmt.Errorf("%w: model_type %q in text_config", errors.ErrUnsupported, inner.ModelType)
	}
	c, err := parseDeepSeek(outer.Text)
	c.tied = true
	return c, err
}
