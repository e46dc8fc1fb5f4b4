package draft

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/layers"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// eagleConfig is a head's config.json, in any of the published layouts.
type eagleConfig struct {
	Architectures []string `json:"architectures"`
	// The speculators layout has this key, and nests the layers' sizes.
	Speculator  string          `json:"speculators_model_type"`
	LayerConfig json.RawMessage `json:"transformer_layer_config"`

	DraftVocabulary    pyjson.Count  `json:"draft_vocab_size"`
	TargetHiddenSize   pyjson.Count  `json:"target_hidden_size"`
	LayerIDs           pyjson.Counts `json:"eagle_aux_hidden_state_layer_ids"`
	FCNorm             bool          `json:"fc_norm"`
	OldFCNorm          bool          `json:"use_aux_norm"`
	NormBeforeFC       bool          `json:"norm_before_fc"`
	NormBeforeResidual bool          `json:"norm_before_residual"`
	NormOutput         bool          `json:"norm_output"`
	LogitScale         float32       `json:"logit_scale"`
	Nested             struct {
		LayerIDs  pyjson.Counts `json:"eagle_aux_hidden_state_layer_ids"`
		UseStates *bool         `json:"use_aux_hidden_state"`
	} `json:"eagle_config"`

	layers layers.Config
}

func (c *eagleConfig) architecture() string {
	if len(c.Architectures) == 0 {
		return ""
	}
	return c.Architectures[0]
}

// readEagleConfig takes the target's context as the default for the head's.
func readEagleConfig(dir string, targetContext int) (*eagleConfig, error) {
	c := new(eagleConfig)
	text, err := checkpoint.ReadJSON(dir, checkpoint.ConfigFile, c)
	if err != nil {
		return nil, err
	}
	if err := c.complete(text, targetContext); err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.ConfigFile), err)
	}
	return c, nil
}

func (c *eagleConfig) complete(text []byte, targetContext int) (err error) {
	defaults := layers.Config{Layers: 1, MaxPositions: pyjson.Count(targetContext)}
	switch name := c.architecture(); {
	case c.Speculator == "eagle3" && c.LayerConfig != nil:
		text = c.LayerConfig
	case c.Speculator != "":
		return fmt.Errorf("%w: speculators_model_type %q; only eagle3 with a transformer_layer_config is known", errors.ErrUnsupported, c.Speculator)
	case name == "Eagle3DeepseekV2ForCausalLM" || name == "Eagle3DeepseekV3ForCausalLM":
		defaults.Latent = true
	case name == "LlamaForCausalLM" && c.DraftVocabulary != 0:
	case name != "LlamaForCausalLMEagle3" && name != "Eagle3LlamaForCausalLM":
		return fmt.Errorf("%w: architecture %q is not a known EAGLE-3 head", errors.ErrUnsupported, name)
	}
	if c.Nested.UseStates != nil && !*c.Nested.UseStates {
		return fmt.Errorf("%w: use_aux_hidden_state is false", errors.ErrUnsupported)
	}
	if c.FCNorm = c.FCNorm || c.OldFCNorm; c.FCNorm && c.NormBeforeFC {
		return errors.New("fc_norm and norm_before_fc exclude each other")
	}
	if c.LogitScale = cmp.Or(c.LogitScale, 1); c.LogitScale < 0 {
		return fmt.Errorf("logit_scale is %v; it must be positive", c.LogitScale)
	}
	c.layers, err = layers.ParseConfig(text, defaults)
	c.DraftVocabulary = cmp.Or(c.DraftVocabulary, c.layers.Vocabulary)
	c.TargetHiddenSize = cmp.Or(c.TargetHiddenSize, c.layers.HiddenSize)
	return err
}

// taps resolves the config's layer ids to layer inputs, and says how. Trainers
// disagree on whether an id names a layer's input or its output, and no key says
// which. Those that mean outputs start at 1, and the others at 2.
func (c *eagleConfig) taps(targetLayers int) (taps []int, reason string) {
	ids := c.Nested.LayerIDs
	if len(ids) == 0 {
		ids = c.LayerIDs
	}
	taps = slices.Clone(ids)
	switch {
	case len(ids) == 0:
		return []int{2, targetLayers / 2, targetLayers - 3}, "EAGLE-3's default, as config.json names none"
	case c.Speculator != "" || ids[0] != 1:
		return taps, "as config.json names them"
	}
	for i := range taps {
		taps[i]++
	}
	return taps, fmt.Sprintf("config.json's %v start at 1, so they name layer outputs", []int(ids))
}
