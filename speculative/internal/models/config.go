package models

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative"
)

// count is a whole number in config.json.
type count = pyjson.Count

// These are the entries of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	linearAttention  = "linear_attention"
)

// decoderConfig has the keys that every architecture has.
type decoderConfig struct {
	HiddenSize       count    `json:"hidden_size"`
	IntermediateSize count    `json:"intermediate_size"`
	Layers           count    `json:"num_hidden_layers"`
	Heads            count    `json:"num_attention_heads"`
	Vocabulary       count    `json:"vocab_size"`
	MaxPositions     count    `json:"max_position_embeddings"`
	Epsilon          float32  `json:"rms_norm_eps"`
	Tied             bool     `json:"tie_word_embeddings"`
	LayerTypes       []string `json:"layer_types"`

	// These are read so that unsupported values can be refused.
	Activation string        `json:"hidden_act"`
	Causal     pyjson.Switch `json:"is_causal"`
	PerLayer   pyjson.Object `json:"per_layer_config"`

	rope rope.Config
	// activation is that of every MLP.
	activation op.Activation
}

func decoderDefaults(maxPositions count) decoderConfig {
	return decoderConfig{MaxPositions: maxPositions, Epsilon: 1e-6, Activation: "silu", Causal: true}
}

// Shape implements [Target].
func (c *decoderConfig) Shape() speculative.TargetInfo {
	return speculative.TargetInfo{Vocabulary: int(c.Vocabulary), MaxContext: int(c.MaxPositions), Layers: int(c.Layers), HiddenSize: int(c.HiddenSize)}
}

// check names a size that is missing, or a setting that would change the arithmetic if it were ignored.
// Besides full attention, layer_types may have one other kind.
func (c *decoderConfig) check(otherKind string) error {
	for _, kind := range c.LayerTypes {
		if kind != fullAttention && kind != "attention" && kind != otherKind { // the second is an old name of the first
			return fault.Unsupported("%q in layer_types", kind)
		}
	}
	switch {
	case c.LayerTypes != nil && len(c.LayerTypes) < int(c.Layers):
		return fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(c.LayerTypes), c.Layers)
	case c.Activation != "silu" && c.Activation != "swish":
		return fault.Unsupported("hidden_act %q", c.Activation)
	case !bool(c.Causal):
		return fault.Unsupported("a false is_causal")
	case len(c.PerLayer) > 0:
		return fault.Unsupported("per_layer_config")
	case c.Epsilon < 0:
		return fmt.Errorf("rms_norm_eps is %v; it must not be negative", c.Epsilon)
	}
	return cmp.Or(positive("hidden_size", c.HiddenSize), positive("intermediate_size", c.IntermediateSize), positive("num_hidden_layers", c.Layers),
		positive("num_attention_heads", c.Heads), positive("vocab_size", c.Vocabulary), positive("max_position_embeddings", c.MaxPositions))
}

// readRope reads the rotary settings. Like transformers for most architectures, it ignores partial_rotary_factor if
// there is no scaling.
func (c *decoderConfig) readRope(file pyjson.Object) (err error) {
	file = file.Without("text_config", "transformer_layer_config")
	file["max_position_embeddings"] = fmt.Append(nil, c.MaxPositions)
	if c.rope, err = rope.Parse(rotatingAll(file).Text()); err == nil && cmp.Or(c.rope.Kind, rope.Plain) != rope.Plain {
		c.rope, err = rope.Parse(file.Text())
	}
	if c.rope.Kind == rope.YaRN { // Qwen's instructions add YaRN and leave the old limit
		c.MaxPositions = max(c.MaxPositions, count(min(c.rope.Factor*c.rope.OriginalContext, math.MaxInt32)))
	}
	return err
}

// readPartialRope is readRope for an architecture that applies partial_rotary_factor, whose default is factor. It
// returns how many of a head's values are rotated.
func (c *decoderConfig) readPartialRope(file pyjson.Object, headDim count, factor float64) (rotated int, err error) {
	keys := struct {
		Factor     float64       `json:"partial_rotary_factor"`
		Scaling    pyjson.Object `json:"rope_scaling"`
		Parameters pyjson.Object `json:"rope_parameters"`
	}{Factor: factor}
	if err = file.Decode(&keys); len(keys.Scaling) == 0 {
		keys.Scaling = keys.Parameters
	}
	if err = cmp.Or(err, keys.Scaling.Only("partial_rotary_factor").Decode(&keys), c.readRope(rotatingAll(file))); err != nil {
		return 0, err
	}
	if rotated = int(float64(headDim) * min(max(keys.Factor, 0), 2)); rotated < 2 || rotated > int(headDim) || rotated%2 != 0 {
		return 0, fmt.Errorf("partial_rotary_factor is %v; it must give an even number of a head's %d values", keys.Factor, headDim)
	}
	return rotated, nil
}

// rotatingAll returns a copy of the file in which every partial_rotary_factor is 1 or absent.
func rotatingAll(file pyjson.Object) pyjson.Object {
	whole := file.Without("partial_rotary_factor")
	for _, key := range []string{"rope_scaling", "rope_parameters"} {
		var fields pyjson.Object
		if json.Unmarshal(file[key], &fields) == nil && fields.Has("partial_rotary_factor") {
			fields["partial_rotary_factor"] = json.RawMessage("1")
			whole[key] = fields.Text()
		}
	}
	return whole
}

// isKind reports whether layer_types lists the layer as that kind.
func (c *decoderConfig) isKind(layer int, kind string) bool {
	return layer < len(c.LayerTypes) && c.LayerTypes[layer] == kind
}

// window returns the size of a sliding window, or 0 if it would cover the whole context.
func (c *decoderConfig) window(size count) int {
	if size <= 0 || size >= c.MaxPositions {
		return 0
	}
	return int(size)
}

// refuseWindow returns an error if the config sets a window, for an architecture that has none. transformers would
// attend to a whole prompt but drop older tokens while decoding, so its output would depend on where the prompt
// ends.
func (c *decoderConfig) refuseWindow(file pyjson.Object) error {
	keys := struct {
		Size      count `json:"sliding_window"`
		On        bool  `json:"use_sliding_window"`
		ChunkSize count `json:"attention_chunk_size"`
	}{On: true}
	err := file.Decode(&keys)
	key, size := "attention_chunk_size", keys.ChunkSize
	switch {
	case slices.Contains(c.LayerTypes, slidingAttention), c.LayerTypes == nil && keys.On && keys.Size > 0:
		key, size = "sliding_window", keys.Size
	case c.LayerTypes != nil:
		return err
	}
	if err == nil && c.window(size) > 0 {
		return fault.Unsupported("a window of %d tokens, from %s, in an architecture that has none; remove the key to attend to all tokens", size, key)
	}
	return err
}

func positive(key string, value count) error {
	if value <= 0 {
		return fmt.Errorf("%s is missing or not positive", key)
	}
	return nil
}
