// Package layers holds the parts of a transformer that targets and drafts share:
// their configuration, their tensors' names and their arithmetic.
package layers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/rope"
)

// Config is the part of config.json that shapes a stack of layers.
type Config struct {
	HiddenSize       pyjson.Count `json:"hidden_size"`
	IntermediateSize pyjson.Count `json:"intermediate_size"`
	Layers           pyjson.Count `json:"num_hidden_layers"`
	Heads            pyjson.Count `json:"num_attention_heads"`
	KeyValueHeads    pyjson.Count `json:"num_key_value_heads"`
	HeadDim          pyjson.Count `json:"head_dim"`
	Vocabulary       pyjson.Count `json:"vocab_size"`
	MaxPositions     pyjson.Count `json:"max_position_embeddings"`
	Epsilon          float32      `json:"rms_norm_eps"`
	AttentionBias    bool         `json:"attention_bias"`
	MLPBias          bool         `json:"mlp_bias"`

	QueryRank  pyjson.Count `json:"q_lora_rank"`
	LatentRank pyjson.Count `json:"kv_lora_rank"`
	PlainDim   pyjson.Count `json:"qk_nope_head_dim"`
	RotaryDim  pyjson.Count `json:"qk_rope_head_dim"`
	ValueDim   pyjson.Count `json:"v_head_dim"`

	// These follow from the architecture. Latent selects MLA. InputBias gives the
	// query, key and value projections a bias, whatever AttentionBias says.
	Latent    bool       `json:"-"`
	InputBias bool       `json:"-"`
	HeadNorms bool       `json:"-"`
	Windows   WindowRule `json:"-"`
	// LatentEpsilon, if set, replaces Epsilon inside latent attention.
	LatentEpsilon float32 `json:"-"`
	// Unrotated attention knows no positions, which it leaves to the Delta layers.
	Unrotated bool  `json:"-"`
	Delta     Delta `json:"-"`

	Rope rope.Config `json:"-"`
}

// ParseConfig reads a config over an architecture's defaults.
func ParseConfig(file pyjson.Object, c Config) (Config, error) {
	c.Epsilon = cmp.Or(c.Epsilon, 1e-6)
	if c.Latent { // every head has its own key, whose size other keys give
		file = file.Without("num_key_value_heads", "head_dim")
	}
	err := cmp.Or(file.Decode(&c), c.refuseUnsupported(file))
	if err != nil {
		return c, err
	}
	if !c.Unrotated {
		if c.Rope, err = c.parseRope(file); err != nil {
			return c, err
		}
	}
	c.KeyValueHeads = cmp.Or(c.KeyValueHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, c.HiddenSize/max(c.Heads, 1))
	if c.Rope.Kind == rope.YaRN { // Qwen's instructions add YaRN and leave the old limit
		c.MaxPositions = max(c.MaxPositions, pyjson.Count(min(c.Rope.Factor*c.Rope.OriginalContext, math.MaxInt32)))
	}
	return c, cmp.Or(c.check(), c.refuseWindow(file))
}

// parseRope ignores partial_rotary_factor where transformers does for all these
// architectures, which is in plain rotary embeddings.
func (c Config) parseRope(file pyjson.Object) (rope.Config, error) {
	file = file.Without("text_config", "transformer_layer_config")
	file["max_position_embeddings"] = fmt.Append(nil, c.MaxPositions)
	whole := file.Without("partial_rotary_factor")
	for _, key := range []string{"rope_scaling", "rope_parameters"} {
		var fields pyjson.Object
		if json.Unmarshal(file[key], &fields) == nil && fields.Has("partial_rotary_factor") {
			fields["partial_rotary_factor"] = json.RawMessage("1")
			whole[key] = fields.Text()
		}
	}
	if plain, err := rope.Parse(whole.Text()); err != nil || cmp.Or(plain.Kind, rope.Plain) == rope.Plain {
		return plain, err
	}
	return rope.Parse(file.Text())
}

func (c Config) check() error {
	type size struct {
		key   string
		value pyjson.Count
	}
	sizes := []size{
		{"hidden_size", c.HiddenSize}, {"intermediate_size", c.IntermediateSize}, {"num_hidden_layers", c.Layers},
		{"num_attention_heads", c.Heads}, {"num_key_value_heads", c.KeyValueHeads}, {"head_dim", c.HeadDim},
		{"vocab_size", c.Vocabulary}, {"max_position_embeddings", c.MaxPositions},
	}
	if c.Latent {
		sizes = append(sizes, size{"kv_lora_rank", c.LatentRank}, size{"qk_nope_head_dim", c.PlainDim},
			size{"qk_rope_head_dim", c.RotaryDim}, size{"v_head_dim", c.ValueDim})
	}
	for _, s := range sizes {
		if err := Positive(s.key, s.value); err != nil {
			return err
		}
	}
	if c.Heads%c.KeyValueHeads != 0 {
		return fmt.Errorf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", c.Heads, c.KeyValueHeads)
	}
	if c.Epsilon < 0 {
		return fmt.Errorf("rms_norm_eps is %v; it must not be negative", c.Epsilon)
	}
	return nil
}

// Positive returns an error that names the key of config.json unless its value is.
func Positive(key string, value pyjson.Count) error {
	if value <= 0 {
		return fmt.Errorf("%s is missing or not positive", key)
	}
	return nil
}

// refuseUnsupported names a setting that would change the arithmetic if it were ignored.
func (c Config) refuseUnsupported(file pyjson.Object) error {
	settings := struct {
		Activation string        `json:"hidden_act"`
		LayerTypes []string      `json:"layer_types"`
		Causal     pyjson.Switch `json:"is_causal"`
		PerLayer   pyjson.Object `json:"per_layer_config"`
	}{Causal: true}
	if err := file.Decode(&settings); err != nil {
		return err
	}
	known := []string{"full_attention", "attention", slidingKind} // the second is an old name of the first
	if len(c.Delta.Layers) > 0 {
		known = append(known, DeltaKind)
	}
	switch other := slices.IndexFunc(settings.LayerTypes, func(kind string) bool { return !slices.Contains(known, kind) }); {
	case settings.Activation != "" && settings.Activation != "silu" && settings.Activation != "swish":
		return fmt.Errorf("%w: hidden_act %q", errors.ErrUnsupported, settings.Activation)
	case other >= 0:
		return fmt.Errorf("%w: %q in layer_types", errors.ErrUnsupported, settings.LayerTypes[other])
	case !bool(settings.Causal):
		return fmt.Errorf("%w: is_causal is false", errors.ErrUnsupported)
	case len(settings.PerLayer) > 0:
		return fmt.Errorf("%w: per_layer_config", errors.ErrUnsupported)
	}
	if interleaved := file["rope_interleave"]; c.Latent && !c.Unrotated && interleaved != nil && string(interleaved) != "true" { // Python takes null as false
		return fmt.Errorf("%w: rope_interleave is %.40s", errors.ErrUnsupported, interleaved)
	}
	return nil
}
