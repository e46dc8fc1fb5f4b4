package models

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Qwen3.5-MoE is Qwen3.5 with a mixture of experts in every layer. Its shared expert has a gate.

type qwen35MoEConfig struct {
	qwen35Config
	Experts     count `json:"num_experts"`
	Chosen      count `json:"num_experts_per_tok"`
	Width       count `json:"moe_intermediate_size"`
	SharedWidth count `json:"shared_expert_intermediate_size"`

	// transformers ignores these, which Qwen3-MoE has.
	Normalize   bool          `json:"norm_topk_prob"`
	SparseStep  count         `json:"decoder_sparse_step"`
	DenseLayers pyjson.Counts `json:"mlp_only_layers"`
}

func readQwen35MoE(file pyjson.Object) (Target, error) {
	c := &qwen35MoEConfig{qwen35Config: qwen35Defaults(2), Experts: 256, Chosen: 8, Width: 512, SharedWidth: 512, Normalize: true, SparseStep: 1}
	c.IntermediateSize, c.mixture = 1, c.loadMixture // no layer is dense
	switch err := c.read(file, c); {
	case err != nil:
		return nil, err
	case !c.Normalize:
		return nil, fault.Unsupported("a false norm_topk_prob")
	case c.SparseStep != 1 || len(c.DenseLayers) > 0:
		return nil, fault.Unsupported("dense layers, from decoder_sparse_step or mlp_only_layers")
	}
	return c, cmp.Or(positive("num_experts", c.Experts), positive("num_experts_per_tok", c.Chosen), positive("moe_intermediate_size", c.Width),
		positive("shared_expert_intermediate_size", c.SharedWidth), c.routing().Check(int(c.Experts)))
}

func (c *qwen35MoEConfig) routing() backend.Routing {
	return backend.Routing{Chosen: int(c.Chosen), Softmax: true, Normalize: true, Scale: 1}
}

func (c *qwen35MoEConfig) loadMixture(m nn.Module) nn.FeedForward {
	mixture := nn.Mixture{
		Routing: c.routing(), Router: "gate", Count: int(c.Experts), Experts: "experts", Expert: c.mlp(c.Width, false),
		Shared: "shared_expert", SharedExpert: c.mlp(c.SharedWidth, false), SharedGate: "shared_expert_gate",
	}
	// Quantized copies list their experts one by one, and so do some MTP layers.
	if stacked := "experts.gate_up_proj"; m.Model().Has(m.Name(stacked)) {
		mixture.GateUp, mixture.Down = stacked, "experts.down_proj"
	}
	return m.Mixture(mixture)
}
