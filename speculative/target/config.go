package target

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/layers"
)

type config struct {
	layers.Config
	tied bool
}

// identity is the part of config.json that says what a checkpoint is.
type identity struct {
	Architectures []string `json:"architectures"`
	ModelType     string   `json:"model_type"`
	Tied          bool     `json:"tie_word_embeddings"`
}

func readConfig(dir string) (config, error) {
	var id identity
	text, err := checkpoint.ReadJSON(dir, checkpoint.ConfigFile, &id)
	if err != nil {
		return config{}, err
	}
	c := config{tied: id.Tied}
	if c.Config, err = id.defaults(); err == nil {
		c.Config, err = layers.ParseConfig(text, c.Config)
	}
	if err != nil {
		return config{}, fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.ConfigFile), err)
	}
	return c, nil
}

// defaults returns what transformers assumes for the architecture.
func (id identity) defaults() (layers.Config, error) {
	name := id.ModelType
	if len(id.Architectures) > 0 {
		name = id.Architectures[0]
	}
	switch name {
	case "LlamaForCausalLM", "llama":
		return layers.Config{MaxPositions: 2048}, nil
	case "Qwen2ForCausalLM", "qwen2":
		return layers.Config{MaxPositions: 32768, InputBias: true}, nil
	case "Qwen3ForCausalLM", "qwen3":
		return layers.Config{MaxPositions: 32768, HeadDim: 128, HeadNorms: true}, nil
	}
	if strings.Contains(name, "Eagle") {
		return layers.Config{}, fmt.Errorf("%w: architecture %q is an EAGLE head, which can only be a draft", errors.ErrUnsupported, name)
	}
	return layers.Config{}, fmt.Errorf("%w: architecture %q; the known ones are LlamaForCausalLM, Qwen2ForCausalLM and Qwen3ForCausalLM", errors.ErrUnsupported, name)
}
