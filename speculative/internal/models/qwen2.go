package models

import (
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Qwen2 is Llama with biases on the query, key and value, and an optional window in its later layers.

type qwen2Config struct {
	groupedConfig
	UseSlidingWindow bool  `json:"use_sliding_window"`
	SlidingWindow    count `json:"sliding_window"`
	MaxWindowLayers  count `json:"max_window_layers"`
}

func qwen2Defaults(file pyjson.Object) qwen2Config {
	c := qwen2Config{MaxWindowLayers: 28}
	if c.decoderConfig = decoderDefaults(32768); !file.IsNull("sliding_window") {
		c.SlidingWindow = 4096
	}
	return c
}

func readQwen2(file pyjson.Object) (Target, error) {
	c := new(qwen2Defaults(file))
	return c, c.read(file, c)
}

// Load implements [Target].
func (c *qwen2Config) Load(m nn.Module) Network {
	return c.loadDecoder(m, func(m nn.Module, index int) Layer {
		attention := c.attention(true)
		attention.Output.Bias, attention.Window = false, c.windowAt(index)
		return c.loadLayer(m, m.Sub("self_attn").Attention(attention), m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false)))
	})
}

// windowAt follows layer_types. Without that, the layers from max_window_layers on have the window.
func (c *qwen2Config) windowAt(layer int) int {
	if c.UseSlidingWindow && (c.isKind(layer, slidingAttention) || c.LayerTypes == nil && layer >= int(c.MaxWindowLayers)) {
		return c.window(c.SlidingWindow)
	}
	return 0
}
