package rope

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// Parse reads the settings from the text of a config.json, as transformers does. They are in
// rope_scaling or, if that is absent or empty, in rope_parameters. The rope_theta there wins over
// the one at the top, but the original_max_position_embeddings at the top wins. Keys that the
// rope_type does not use are ignored.
//
// A config with no rope_theta and neither object is read from its text_config or
// transformer_layer_config, if it has one. A partial_rotary_factor other than 1 is unsupported.
func Parse(configJSON []byte) (Config, error) {
	var file pyjson.Object
	if err := pyjson.Unmarshal(pyjson.Standard(configJSON), &file); err != nil {
		return Config{}, err
	}
	var m model
	if err := file.Decode(&m); err != nil {
		return Config{}, err
	}
	for _, nested := range []string{"text_config", "transformer_layer_config"} {
		if file.Has(nested) && m.Theta == 0 && len(m.Parameters)+len(m.Scaling) == 0 {
			return Parse(file[nested])
		}
	}
	key, fields := "rope_scaling", m.Scaling
	if len(fields) == 0 {
		key, fields = "rope_parameters", m.Parameters
	}
	c, partialFactor, err := m.read(fields)
	if err != nil {
		return Config{}, fault.In(err, "%s", key)
	}
	if cmp.Or(partialFactor, 1) != 1 {
		return Config{}, fault.Unsupported("partial_rotary_factor %v", partialFactor)
	}
	return c, c.check()
}

// model holds the keys at the top of a config.
type model struct {
	Theta           float64       `json:"rope_theta"`
	MaxPositions    float64       `json:"max_position_embeddings"`
	OriginalContext float64       `json:"original_max_position_embeddings"`
	PartialFactor   float64       `json:"partial_rotary_factor"`
	Parameters      pyjson.Object `json:"rope_parameters"`
	Scaling         pyjson.Object `json:"rope_scaling"`
}

func (m model) read(fields pyjson.Object) (c Config, partialFactor float64, err error) {
	if fields.Has("full_attention") || fields.Has("sliding_attention") {
		return c, 0, fault.Unsupported("settings for each of the layer_types")
	}
	var names struct {
		Kind    Kind `json:"rope_type"`
		OldKind Kind `json:"type"`
	}
	if err := fields.Decode(&names); err != nil {
		return c, 0, err
	}
	rest := struct {
		Truncate      pyjson.Switch `json:"truncate"`
		PartialFactor float64       `json:"partial_rotary_factor"`
	}{true, m.PartialFactor}
	c = Config{Kind: cmp.Or(names.Kind, names.OldKind), Theta: m.Theta, OriginalContext: m.MaxPositions}
	fields = fields.Only(c.Kind.keys()...)
	if err := cmp.Or(fields.Decode(&c), fields.Decode(&rest)); err != nil {
		return c, 0, err
	}
	if fields.Has("attention_factor") && c.AttentionFactor == 0 { // which a Config would take as the default
		return c, 0, errors.New("attention_factor is 0; it must be positive")
	}
	c.OriginalContext, c.Untruncated = cmp.Or(m.OriginalContext, c.OriginalContext), !bool(rest.Truncate)
	if c.Kind == YaRN && fields.IsNull("factor") && c.OriginalContext > 0 {
		c.Factor = m.MaxPositions / c.OriginalContext
	}
	return c, rest.PartialFactor, nil
}

// keys lists those that transformers reads for the kind.
func (k Kind) keys() []string {
	plain := []string{"rope_theta", "partial_rotary_factor"}
	scaled := append(plain, "factor", "mscale_all_dim") // latent attention reads the latter for every scaled kind
	switch k {
	case Linear:
		return scaled
	case Llama3:
		return append(scaled, "original_max_position_embeddings", "low_freq_factor", "high_freq_factor")
	case YaRN:
		return append(scaled, "original_max_position_embeddings", "beta_fast", "beta_slow", "mscale", "attention_factor", "truncate")
	}
	return plain
}
