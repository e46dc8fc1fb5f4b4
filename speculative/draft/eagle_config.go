package draft

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/layers"
)

// eagleConfig is a head's config.json, in any of the published layouts.
type eagleConfig struct {
	DraftVocabulary  pyjson.Count  `json:"draft_vocab_size"`
	TargetHiddenSize pyjson.Count  `json:"target_hidden_size"`
	LayerIDs         pyjson.Counts `json:"eagle_aux_hidden_state_layer_ids"`
	// InputIDs is vLLM's other name for the taps. AngelSlim's OutputIDs name the layers before them.
	InputIDs  pyjson.Counts `json:"layer_ids"`
	OutputIDs pyjson.Counts `json:"aux_hidden_states_layer_ids"`

	UseStates          bool    `json:"use_aux_hidden_state"`
	FCNorm             bool    `json:"fc_norm"`
	OldFCNorm          bool    `json:"use_aux_norm"`
	NormBeforeFC       bool    `json:"norm_before_fc"`
	NormBeforeResidual bool    `json:"norm_before_residual"`
	NormOutput         bool    `json:"norm_output"`
	LastNorm           bool    `json:"use_last_layernorm"`
	LogitScale         float32 `json:"logit_scale"`

	id     checkpoint.Identity
	layers layers.Config
}

// readEagleConfig takes the target's context as the default for the head's.
func readEagleConfig(dir string, targetContext int) (*eagleConfig, error) {
	file, id, err := checkpoint.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	c := &eagleConfig{UseStates: true, LastNorm: true, id: id}
	if err := c.parse(file, targetContext); err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, checkpoint.ConfigFile), err)
	}
	return c, nil
}

// gatherSwitches joins the places where trainers put a head's switches. The top level wins, but
// for the keys that vLLM or SGLang look for in eagle_config first. It also returns the keys that
// describe the layers, which the speculators layout nests.
func gatherSwitches(file pyjson.Object) (switches, layer pyjson.Object, err error) {
	var nested struct {
		Eagle pyjson.Object `json:"eagle_config"`
		Layer pyjson.Object `json:"transformer_layer_config"`
	}
	err = file.Decode(&nested)
	first := nested.Eagle.Only("eagle_aux_hidden_state_layer_ids", "use_aux_hidden_state", "norm_before_fc")
	if ids := new(pyjson.Counts); pyjson.Unmarshal(first["eagle_aux_hidden_state_layer_ids"], ids) == nil && len(*ids) == 0 {
		delete(first, "eagle_aux_hidden_state_layer_ids") // an empty list names no taps
	}
	switches = first.Over(file).Over(nested.Eagle).Over(nested.Layer)
	if layer = file; file.Has("speculators_model_type") {
		layer = nested.Layer
	}
	for key, value := range switches.Only("layer_types", "sliding_window", "use_sliding_window") {
		if layer != nil && layer[key] == nil {
			layer[key] = value
		}
	}
	return switches, layer, err
}

// layerDefaults returns what the head's class implies.
func (c *eagleConfig) layerDefaults(layer pyjson.Object) (defaults layers.Config, err error) {
	switch name := c.id.Class(); {
	case c.id.Speculator == "eagle3" && layer != nil:
		var inner checkpoint.Identity
		if err = layer.Decode(&inner); cmp.Or(inner.ModelType, "qwen3") == "qwen3" {
			defaults.Windows = layers.QwenWindows
		}
	case c.id.Speculator != "":
		err = fmt.Errorf("%w: speculators_model_type %q; only eagle3 with a transformer_layer_config is known", errors.ErrUnsupported, c.id.Speculator)
	case name == "Eagle3DeepseekV2ForCausalLM" || name == "Eagle3DeepseekV3ForCausalLM":
		defaults.Latent = true
	case name == "Eagle3Qwen3ForCausalLM":
		defaults.Windows = layers.QwenWindows
	case name == "LlamaForCausalLM" && c.DraftVocabulary != 0:
	case name != "LlamaForCausalLMEagle3" && name != "Eagle3LlamaForCausalLM":
		err = fmt.Errorf("%w: architecture %q is not a known EAGLE-3 head", errors.ErrUnsupported, name)
	}
	return defaults, err
}

func (c *eagleConfig) parse(file pyjson.Object, targetContext int) error {
	switches, layer, err := gatherSwitches(file)
	if err := cmp.Or(err, switches.Decode(c)); err != nil {
		return err
	}
	defaults, err := c.layerDefaults(layer)
	if err != nil {
		return err
	}
	if !c.UseStates {
		return fmt.Errorf("%w: use_aux_hidden_state is false, so the head reads the last hidden state alone, as an EAGLE-1 or EAGLE-2 head does: %s",
			errors.ErrUnsupported, checkpoint.OldEagleAdvice)
	}
	if c.FCNorm = c.FCNorm || c.OldFCNorm; c.FCNorm && c.NormBeforeFC {
		return errors.New("fc_norm and norm_before_fc exclude each other")
	}
	if c.LogitScale = cmp.Or(c.LogitScale, 1); c.LogitScale < 0 {
		return fmt.Errorf("logit_scale is %v; it must be positive", c.LogitScale)
	}
	defaults.Layers, defaults.MaxPositions = 1, pyjson.Count(targetContext)
	c.layers, err = layers.ParseConfig(layer, defaults)
	c.DraftVocabulary = cmp.Or(c.DraftVocabulary, c.layers.Vocabulary)
	c.TargetHiddenSize = cmp.Or(c.TargetHiddenSize, c.layers.HiddenSize)
	return err
}

// taps resolves the config's layer ids to layer inputs, and says how. Trainers
// disagree on whether an id names a layer's input or its output, and no key says
// which. Those that mean outputs start at 1, and the others at 2.
func (c *eagleConfig) taps(targetLayers int) (taps []int, reason string) {
	switch ids := []int(c.LayerIDs); {
	case len(ids) > 0 && c.id.Speculator == "" && ids[0] == 1:
		return nextLayers(ids), fmt.Sprintf("config.json's %v start at 1, so they name layer outputs", ids)
	case len(ids) > 0:
		return slices.Clone(ids), "as config.json names them"
	case len(c.OutputIDs) > 0:
		return nextLayers(c.OutputIDs), fmt.Sprintf("config.json's aux_hidden_states_layer_ids %v name layer outputs", []int(c.OutputIDs))
	case len(c.InputIDs) > 0:
		return slices.Clone(c.InputIDs), "as config.json names them"
	}
	return []int{2, targetLayers / 2, targetLayers - 3}, "EAGLE-3's default, as config.json names none"
}

func nextLayers(ids []int) (next []int) {
	for _, id := range ids {
		next = append(next, id+1)
	}
	return next
}
