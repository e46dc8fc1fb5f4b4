// Package rope computes rotary position embeddings as transformers does: plain,
// linear, llama3 and YaRN. A [Config] gives the table that a backend rotates with.
package rope

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/internal/fault"
)

// A Kind says how frequencies are stretched for long contexts.
type Kind string

// These are the supported values of rope_type.
const (
	Plain  Kind = "default" // keeps every frequency
	Linear Kind = "linear"  // divides every frequency by Factor
	Llama3 Kind = "llama3"  // divides the low frequencies, as Llama 3.1 does
	YaRN   Kind = "yarn"    // divides the low frequencies, and scales the cosines and sines
)

// Config holds the rotary settings of a model, named as in config.json. A zero
// field takes transformers' default.
type Config struct {
	// Kind is Plain by default.
	Kind Kind `json:"rope_type"`
	// Theta is the base of the frequencies.
	Theta float64 `json:"rope_theta"`
	// Factor is how many times longer the context is than OriginalContext.
	Factor          float64 `json:"factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`

	// These apply only to [Llama3].
	LowFrequencyFactor  float64 `json:"low_freq_factor"`
	HighFrequencyFactor float64 `json:"high_freq_factor"`

	// These apply only to [YaRN], except that [Config.SoftmaxFactor] also reads MScaleAllDim.
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`
	AttentionFactor float64 `json:"attention_factor"`
	// Untruncated is "truncate": false in config.json. The ends of YaRN's ramp are then not rounded to whole pairs.
	Untruncated bool `json:"-"`

	_ [0]func() // no ==, so that fields of any type can be added
}

func (k Kind) known() bool { return k == "" || k == Plain || k == Linear || k == Llama3 || k == YaRN }

func (c Config) check() error {
	scaled := c.Kind != "" && c.Kind != Plain
	switch {
	case !c.Kind.known():
		return fault.Unsupported("rope_type %q; the choices are default, linear, llama3 and yarn", c.Kind)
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
