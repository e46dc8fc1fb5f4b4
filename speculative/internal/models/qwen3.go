package models

import (
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Qwen3 is Qwen2 with a norm over each query and key head, and by default no biases.

type qwen3Config struct {
	qwen2Config
	AttentionBias bool `json:"attention_bias"`
}

func readQwen3(file pyjson.Object) (Target, error) {
	c := &qwen3Config{qwen2Config: qwen2Defaults(file)}
	c.HeadDim = 128
	return c, c.read(file, c)
}

// Load implements [Target].
func (c *qwen3Config) Load(m nn.Module) Network {
	return c.loadDecoder(m, func(m nn.Module, index int) Layer {
		return c.loadLayer(m, m.Sub("self_attn").Attention(c.normedAttention(c.windowAt(index))), m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false)))
	})
}

func (c *qwen3Config) normedAttention(window int) nn.Attention {
	attention := c.attention(c.AttentionBias)
	attention.QueryNorm, attention.KeyNorm, attention.Epsilon, attention.Window = "q_norm", "k_norm", c.Epsilon, window
	return attention
}
