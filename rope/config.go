// Package rope computes rotary position embeddings as transformers does: plain,
// linear, llama3 and YaRN. A [Config] gives the table that a backend rotates with.
package rope

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// A Kind says how frequencies are stretched for long contexts.
type Kind string

const (
	Plain  Kind = "default"
	Linear Kind = "linear"
	Llama3 Kind = "llama3"
	YaRN   Kind = "yarn"
)

// Config holds the rotary settings of a model, named as in config.json. A zero
// field takes transformers' default.
type Config struct {
	Kind  Kind    `json:"rope_type"`
	Theta float64 `json:"rope_theta"`
	// Factor is how many times longer the context is than OriginalContext.
	Factor          float64 `json:"factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`

	// These belong to Llama3.
	LowFrequencyFactor  float64 `json:"low_freq_factor"`
	HighFrequencyFactor float64 `json:"high_freq_factor"`

	// These belong to YaRN.
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`
	AttentionFactor float64 `json:"attention_factor"`
	// Untruncated, which config.json spells "truncate": false, leaves the ends of
	// the ramp between whole pairs.
	Untruncated bool `json:"-"`

	_ [0]func() // no ==, so that fields of any type can be added
}

// Parse reads the settings from the text of a config.json: its rope_theta, then
// rope_parameters, then rope_scaling, each overriding what came before. A key in
// those two that is not understood is an error unless it is null, since it may change
// the angles. A config with none of the three is read from its text_config or
// transformer_layer_config, if it has one.
func Parse(configJSON []byte) (Config, error) {
	var model struct {
		Theta           float64          `json:"rope_theta"`
		MaxPositions    float64          `json:"max_position_embeddings"`
		OriginalContext float64          `json:"original_max_position_embeddings"`
		PartialFactor   float64          `json:"partial_rotary_factor"`
		Parameters      object           `json:"rope_parameters"`
		Scaling         object           `json:"rope_scaling"`
		Text            *json.RawMessage `json:"text_config"`
		Layer           *json.RawMessage `json:"transformer_layer_config"`
	}
	if err := pyjson.Unmarshal(pyjson.Standard(configJSON), &model); err != nil {
		return Config{}, err
	}
	if nested := cmp.Or(model.Text, model.Layer); nested != nil && model.Theta == 0 && len(model.Parameters)+len(model.Scaling) == 0 {
		return Parse(*nested)
	}
	merged := settings{
		Config:   Config{Theta: model.Theta, OriginalContext: cmp.Or(model.OriginalContext, model.MaxPositions)},
		Truncate: true, PartialFactor: model.PartialFactor,
	}
	if err := errors.Join(merged.read("rope_parameters", model.Parameters), merged.read("rope_scaling", model.Scaling)); err != nil {
		return Config{}, err
	}
	if cmp.Or(merged.PartialFactor, 1) != 1 {
		return Config{}, fmt.Errorf("%w: partial_rotary_factor %v", errors.ErrUnsupported, merged.PartialFactor)
	}
	merged.Untruncated = !bool(merged.Truncate)
	return merged.Config, merged.check()
}

type object map[string]json.RawMessage

// settings adds the other keys and spellings that occur.
type settings struct {
	Config
	OldKind       Kind          `json:"type"`
	Truncate      pyjson.Switch `json:"truncate"`
	PartialFactor float64       `json:"partial_rotary_factor"`
	Finetuned     bool          `json:"finetuned"` // has no effect on a fixed factor
}

func (s *settings) read(key string, fields object) error {
	maps.DeleteFunc(fields, func(name string, value json.RawMessage) bool { return string(value) == "null" && name != "truncate" })
	text, _ := json.Marshal(fields) // which have just been read
	earlier := s.Kind
	s.Kind, s.OldKind = "", ""
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(s)
	if s.Kind = cmp.Or(s.Kind, s.OldKind, earlier); !s.Kind.known() {
		return nil // check names the kind, which explains its keys too
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		wrong.Field = strings.TrimPrefix(wrong.Field, "Config.")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, pyjson.InFileTerms(err))
	}
	return nil
}

func (k Kind) known() bool { return k == "" || k == Plain || k == Linear || k == Llama3 || k == YaRN }

func (c Config) check() error {
	scaled := c.Kind != "" && c.Kind != Plain
	switch {
	case !c.Kind.known():
		return fmt.Errorf("%w: rope_type %q; the choices are default, linear, llama3 and yarn", errors.ErrUnsupported, c.Kind)
	case c.Theta != 0 && !(c.Theta > 1 && c.Theta < 1e30):
		return fmt.Errorf("rope_theta is %v; it must be above 1 and finite", c.Theta)
	case scaled && !(c.Factor > 0):
		return fmt.Errorf("rope_type %s needs a positive factor, not %v", c.Kind, c.Factor)
	case scaled && c.Kind != Linear && !(c.OriginalContext > 0):
		return fmt.Errorf("rope_type %s needs a positive original_max_position_embeddings, not %v", c.Kind, c.OriginalContext)
	case c.Kind == Llama3 && !(c.LowFrequencyFactor > 0 && c.HighFrequencyFactor >= c.LowFrequencyFactor):
		return fmt.Errorf("rope_type llama3 needs 0 < low_freq_factor ≤ high_freq_factor, not %v and %v", c.LowFrequencyFactor, c.HighFrequencyFactor)
	case !(min(c.BetaFast, c.BetaSlow, c.MScale, c.MScaleAllDim, c.AttentionFactor) >= 0):
		return errors.New("beta_fast, beta_slow, mscale, mscale_all_dim and attention_factor must not be negative")
	}
	return nil
}
