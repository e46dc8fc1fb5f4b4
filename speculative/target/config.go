package target

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/layers"
)

// latentEpsilon is what the makers' code has in the latent norms, whatever rms_norm_eps says.
const latentEpsilon = 1e-6

type config struct {
	layers.Config
	sparsity
	tied bool
}

// identity is the part of config.json that says what a checkpoint is.
type identity struct {
	Architectures []string `json:"architectures"`
	ModelType     string   `json:"model_type"`
	Tied          bool     `json:"tie_word_embeddings"`
	// Text describes the language model of one that also sees.
	Text json.RawMessage `json:"text_config"`
}

func readConfig(dir string) (config, error) {
	var id identity
	text, err := checkpoint.ReadJSON(dir, checkpoint.ConfigFile, &id)
	if err != nil {
		return config{}, err
	}
	c, err := id.parse(text)
	if err != nil {
		return config{}, fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.ConfigFile), err)
	}
	return c, nil
}

// parse reads text over what transformers assumes for the architecture.
func (id identity) parse(text []byte) (c config, err error) {
	name := id.ModelType
	if len(id.Architectures) > 0 {
		name = id.Architectures[0]
	}
	switch c.tied = id.Tied; name {
	case "LlamaForCausalLM", "llama":
		c.Config = layers.Config{MaxPositions: 2048}
	case "Qwen2ForCausalLM", "qwen2":
		c.Config = layers.Config{MaxPositions: 32768, InputBias: true}
	case "Qwen3ForCausalLM", "qwen3":
		c.Config = layers.Config{MaxPositions: 32768, HeadDim: 128, HeadNorms: true}
	case "Qwen3MoeForCausalLM", "qwen3_moe":
		c.Config = layers.Config{MaxPositions: 32768, HeadNorms: true}
		c.sparsity, err = qwenSparsity(text)
	case "KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration", "kimi_k25":
		if text = id.Text; text == nil || string(text) == "null" {
			return c, errors.New("text_config is missing")
		}
		fallthrough
	case "DeepseekV3ForCausalLM", "deepseek_v3", "kimi_k2":
		c.Config = layers.Config{MaxPositions: 4096, Latent: true, LatentEpsilon: latentEpsilon}
		c.sparsity, err = deepSeekSparsity(text)
	case "KimiLinearForCausalLM", "kimi_linear":
		if c.Config, err = kimiLinearDefaults(text); err == nil {
			c.sparsity, err = kimiLinearSparsity(text)
		}
	default:
		err = unknownArchitecture(name)
	}
	if err == nil {
		c.Config, err = layers.ParseConfig(text, c.Config)
	}
	return c, err
}

func unknownArchitecture(name string) error {
	if strings.Contains(name, "Eagle") {
		return fmt.Errorf("%w: architecture %q is an EAGLE head, which can only be a draft", errors.ErrUnsupported, name)
	}
	return fmt.Errorf("%w: architecture %q; the known ones are KimiK25ForConditionalGeneration, KimiLinearForCausalLM, DeepseekV3ForCausalLM, "+
		"LlamaForCausalLM, Qwen2ForCausalLM, Qwen3ForCausalLM and Qwen3MoeForCausalLM", errors.ErrUnsupported, name)
}
