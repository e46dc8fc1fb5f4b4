package models

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Kimi-Linear is DeepSeek-V3 with Kimi Delta Attention in most layers. The other layers have latent attention
// without rotary embeddings, since the delta layers encode position.
//
// The router's bias only ranks the experts, as in transformers and vLLM. Moonshot's own code differs.

// kimiLinearConfig has Moonshot's keys, and those that transformers saves in their place.
type kimiLinearConfig struct {
	latentConfig
	Published struct {
		Delta pyjson.Counts `json:"kda_layers"`
		Full  pyjson.Counts `json:"full_attn_layers"`
		Heads count         `json:"num_heads"`
		Dim   count         `json:"head_dim"`
		Taps  count         `json:"short_conv_kernel_size"`

		GateBound    *float32 `json:"gate_lower_bound"`
		FullRankGate bool     `json:"use_full_rank_gate"`
	} `json:"linear_attn_config"`
	DeltaHeads count `json:"linear_num_heads"`
	DeltaDim   count `json:"linear_head_dim"`
	DeltaTaps  count `json:"linear_conv_kernel_dim"`
	Context    count `json:"model_max_length"`
	Unrotated  bool  `json:"mla_use_nope"`

	Experts      count         `json:"num_experts"`
	Shared       count         `json:"num_shared_experts"`
	Width        count         `json:"moe_intermediate_size"`
	Chosen       count         `json:"num_experts_per_token"`
	Groups       count         `json:"num_expert_group"`
	ChosenGroups count         `json:"topk_group"`
	Normalize    pyjson.Switch `json:"moe_renormalize"`
	Scale        float32       `json:"routed_scaling_factor"`
	Scoring      string        `json:"moe_router_activation_func"`
	FirstSparse  count         `json:"first_k_dense_replace"`
	Frequency    count         `json:"moe_layer_freq"`
	MLPTypes     []string      `json:"mlp_layer_types"`
	Predictors   count         `json:"num_nextn_predict_layers"`
}

// kimiLinearAliases maps Moonshot's keys to transformers' own, which count only in their absence.
var kimiLinearAliases = map[string]string{
	"model_max_length": "max_position_embeddings", "moe_renormalize": "norm_topk_prob", "num_expert_group": "n_group",
	"num_experts": "num_local_experts", "num_experts_per_token": "num_experts_per_tok", "num_shared_experts": "n_shared_experts",
}

func kimiLinearDefaults() kimiLinearConfig {
	c := kimiLinearConfig{
		DeltaHeads: 32, DeltaDim: 128, DeltaTaps: 4, Context: 1 << 20, Unrotated: true,
		Shared: 1, Chosen: 8, Groups: 1, ChosenGroups: 1, Normalize: true, Scale: 2.446, Scoring: "sigmoid", FirstSparse: 1,
	}
	c.decoderConfig = decoderDefaults(0)
	c.Epsilon = 1e-5
	return c
}

// readKimiLinear refuses two keys that transformers ignores and Moonshot's code applies, unless the model is K3.
func readKimiLinear(file pyjson.Object) (Target, error) {
	if isKimiK3(file) {
		return readKimiK3Text(file)
	}
	c := new(kimiLinearDefaults())
	switch err := c.decode(file, c); {
	case err != nil:
		return nil, err
	case c.Published.GateBound != nil:
		return nil, fault.Unsupported("gate_lower_bound in linear_attn_config")
	case c.Published.FullRankGate:
		return nil, fault.Unsupported("use_full_rank_gate in linear_attn_config")
	}
	return c, c.checkLinear()
}

// decode reads a file into config, which embeds c and holds its defaults.
func (c *kimiLinearConfig) decode(file pyjson.Object, config any) error {
	for key, alias := range kimiLinearAliases {
		if file[key] == nil && file[alias] != nil {
			file[key] = file[alias]
		}
		delete(file, alias)
	}
	err := file.Decode(config)
	p := c.Published
	c.MaxPositions, c.DeltaHeads, c.DeltaDim, c.DeltaTaps = c.Context, cmp.Or(p.Heads, c.DeltaHeads), cmp.Or(p.Dim, c.DeltaDim), cmp.Or(p.Taps, c.DeltaTaps)
	return err
}

func (c *kimiLinearConfig) checkLinear() error {
	switch {
	case !c.Unrotated:
		return fault.Unsupported("a false mla_use_nope")
	case c.Scoring != "sigmoid":
		return fault.Unsupported("moe_router_activation_func %q", c.Scoring)
	}
	return cmp.Or(c.check(linearAttention), c.checkLatent(), c.readLayerTypes(),
		positive("linear_attn_config.num_heads", c.DeltaHeads), positive("linear_attn_config.head_dim", c.DeltaDim),
		positive("linear_attn_config.short_conv_kernel_size", c.DeltaTaps), positive("num_experts", c.Experts),
		positive("num_experts_per_token", c.Chosen), positive("moe_intermediate_size", c.Width), c.mixture().Check(int(c.Experts)))
}

// readLayerTypes fills in layer_types from Moonshot's lists, which count from 1.
func (c *kimiLinearConfig) readLayerTypes() error {
	if c.LayerTypes == nil {
		all := slices.Sorted(slices.Values(slices.Concat(c.Published.Delta, c.Published.Full)))
		if len(all) != int(c.Layers) || !slices.Equal(all, speculative.Chain(1, len(all))) {
			return fmt.Errorf("kda_layers and full_attn_layers in linear_attn_config must name each layer once, from 1 to num_hidden_layers (%d)", c.Layers)
		}
		c.LayerTypes = slices.Repeat([]string{fullAttention}, len(all))
		for _, number := range c.Published.Delta {
			c.LayerTypes[number-1] = linearAttention
		}
	}
	if !slices.ContainsFunc(c.LayerTypes, func(kind string) bool { return kind != linearAttention }) {
		return fault.Unsupported("a model without full_attn_layers")
	}
	return nil
}

// Load implements [Target].
func (c *kimiLinearConfig) Load(m nn.Module) Network {
	model := c.loadDecoder(m, func(m nn.Module, index int) Layer {
		return c.loadLayer(m, c.loadAttention(m.Sub("self_attn"), index), c.loadMLP(m, index, nn.Module.Mixture))
	})
	model.predictors = int(c.Predictors)
	return model
}

func (c *kimiLinearConfig) loadAttention(m nn.Module, index int) nn.Mixer {
	if c.isKind(index, linearAttention) {
		return m.DeltaAttention(c.deltaAttention())
	}
	return m.LatentAttention(c.unrotatedAttention())
}

func (c *kimiLinearConfig) unrotatedAttention() nn.LatentAttention {
	latent := c.attention()
	latent.Unrotated = true
	return latent
}

func (c *kimiLinearConfig) deltaAttention() nn.DeltaAttention {
	return nn.DeltaAttention{
		Query: "q_proj", Key: "k_proj", Value: "v_proj", Strength: "b_proj", Output: "o_proj",
		DecayDown: "f_a_proj", DecayUp: "f_b_proj", GateDown: "g_a_proj", GateUp: "g_b_proj",
		QueryTaps: "q_conv1d.weight", KeyTaps: "k_conv1d.weight", ValueTaps: "v_conv1d.weight",
		Rate: "A_log", Bias: "dt_bias", Norm: "o_norm.weight",
		Hidden: int(c.HiddenSize), Heads: int(c.DeltaHeads), HeadDim: int(c.DeltaDim), Taps: int(c.DeltaTaps), Epsilon: c.Epsilon,
	}
}

func (c *kimiLinearConfig) loadMLP(m nn.Module, index int, loadMixture func(nn.Module, nn.Mixture) nn.FeedForward) nn.FeedForward {
	sparse := index >= int(c.FirstSparse)
	if c.MLPTypes != nil {
		sparse = index < len(c.MLPTypes) && c.MLPTypes[index] == "sparse"
	}
	switch {
	case sparse && !staysDense(m, index, c.Frequency):
		return loadMixture(m.Sub("block_sparse_moe"), c.mixture())
	case m.Has("block_sparse_moe.up_proj"): // as transformers saves it
		return m.Sub("block_sparse_moe").MLP(c.mlp(c.IntermediateSize, false))
	}
	return m.Sub("mlp").MLP(c.mlp(c.IntermediateSize, false))
}

func (c *kimiLinearConfig) mixture() nn.Mixture {
	expert := c.mlp(c.Width, false)
	expert.Gate.Name, expert.Up.Name, expert.Down.Name = "w1", "w3", "w2"
	return nn.Mixture{
		Routing: backend.Routing{Chosen: int(c.Chosen), Groups: int(c.Groups), ChosenGroups: int(c.ChosenGroups), Normalize: bool(c.Normalize), Scale: c.Scale},
		Router:  "gate", RouterBias: "gate.e_score_correction_bias",
		Count: int(c.Experts), Experts: "experts", Expert: expert,
		Shared: "shared_experts", SharedExpert: c.mlp(c.Shared*c.Width, false),
	}
}
