package models

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Qwen3-MoE is Qwen3 with a mixture of experts in place of most MLPs. Its window, if any, is in every layer.

type qwen3MoEConfig struct {
	qwen3Config
	Experts      count         `json:"num_experts"`
	LocalExperts count         `json:"num_local_experts"` // transformers 5 saves this
	Width        count         `json:"moe_intermediate_size"`
	Chosen       count         `json:"num_experts_per_tok"`
	Normalize    bool          `json:"norm_topk_prob"`
	SparseStep   count         `json:"decoder_sparse_step"`
	DenseLayers  pyjson.Counts `json:"mlp_only_layers"`
}

func readQwen3MoE(file pyjson.Object) (Target, error) {
	c := &qwen3MoEConfig{Chosen: 8, SparseStep: 1}
	c.qwen2Config = qwen2Defaults(file)
	err := c.read(file, c)
	c.Experts = cmp.Or(c.LocalExperts, c.Experts)
	return c, cmp.Or(err, positive("num_experts", c.Experts), positive("moe_intermediate_size", c.Width),
		positive("decoder_sparse_step", c.SparseStep), c.mixture().Check(int(c.Experts)))
}

// Load implements [Target].
func (c *qwen3MoEConfig) Load(m nn.Module) Network {
	window := 0
	if c.UseSlidingWindow {
		window = c.window(c.SlidingWindow)
	}
	grouped := c.normedAttention(window)
	grouped.InMixture = true
	return c.loadDecoder(m, func(m nn.Module, index int) Layer {
		attention := m.Sub("self_attn").Attention(grouped)
		if slices.Contains(c.DenseLayers, index) || (index+1)%int(c.SparseStep) != 0 {
			return c.loadLayer(m, attention, m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false)))
		}
		return c.loadLayer(m, attention, m.Sub("mlp").Mixture(c.mixture()))
	})
}

func (c *qwen3MoEConfig) mixture() nn.Mixture {
	return nn.Mixture{
		Routing: backend.Routing{Chosen: int(c.Chosen), Softmax: true, Normalize: c.Normalize, Scale: 1},
		Router:  "gate", Count: int(c.Experts), Experts: "experts", Expert: c.mlp(c.Width, false),
	}
}
