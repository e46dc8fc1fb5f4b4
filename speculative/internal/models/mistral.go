package models

import (
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Mistral is Llama without biases, and with a sliding window in every layer. With layer_types, only
// the layers listed there have it, as in transformers' Ministral.

type mistralConfig struct {
	groupedConfig
	SlidingWindow count `json:"sliding_window"`
}

func readMistral(file pyjson.Object) (Target, error) {
	c := new(mistralConfig)
	// For these two keys, null does not mean the default.
	if c.decoderConfig = decoderDefaults(131072); !file.IsNull("sliding_window") {
		c.SlidingWindow = 4096
	}
	if !file.IsNull("num_key_value_heads") {
		c.KeyValueHeads = 8
	}
	return c, c.read(file, c)
}

// Load implements [Target].
func (c *mistralConfig) Load(m nn.Module) Network {
	return c.loadDecoder(m, func(m nn.Module, index int) Layer {
		attention := c.attention(false)
		if c.LayerTypes == nil || c.isKind(index, slidingAttention) {
			attention.Window = c.window(c.SlidingWindow)
		}
		return c.loadLayer(m, m.Sub("self_attn").Attention(attention), m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false)))
	})
}
