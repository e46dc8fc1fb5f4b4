package target

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/layers"
)

// kimiLinearAttention has Moonshot's keys, and those that transformers saves in their place.
type kimiLinearAttention struct {
	Published struct {
		Delta pyjson.Counts `json:"kda_layers"`
		Full  pyjson.Counts `json:"full_attn_layers"`
		Heads pyjson.Count  `json:"num_heads"`
		Dim   pyjson.Count  `json:"head_dim"`
		Taps  pyjson.Count  `json:"short_conv_kernel_size"`

		GateBound    *float64 `json:"gate_lower_bound"`
		FullRankGate bool     `json:"use_full_rank_gate"`
	} `json:"linear_attn_config"`
	Kinds []string     `json:"layer_types"`
	Heads pyjson.Count `json:"linear_num_heads"`
	Dim   pyjson.Count `json:"linear_head_dim"`
	Taps  pyjson.Count `json:"linear_conv_kernel_dim"`

	Layers    pyjson.Count `json:"num_hidden_layers"`
	Context   pyjson.Count `json:"model_max_length"`
	Unrotated bool         `json:"mla_use_nope"`
}

// kimiLinearAliases maps Moonshot's keys to transformers' own, which count only in their absence.
var kimiLinearAliases = map[string]string{
	"model_max_length": "max_position_embeddings", "moe_renormalize": "norm_topk_prob", "num_expert_group": "n_group",
	"num_experts": "num_local_experts", "num_experts_per_token": "num_experts_per_tok", "num_shared_experts": "n_shared_experts",
}

func parseKimiLinear(file pyjson.Object) (config, error) {
	for key, alias := range kimiLinearAliases {
		if file[key] == nil && file[alias] != nil {
			file[key] = file[alias]
		}
		delete(file, alias)
	}
	defaults, err := kimiLinearDefaults(file)
	s, sparsityErr := kimiLinearSparsity(file)
	if err := cmp.Or(err, sparsityErr); err != nil {
		return config{}, err
	}
	return parseUnbiased(file, defaults, s)
}

// kimiLinearDefaults refuses the keys that transformers ignores but that change Moonshot's own arithmetic.
func kimiLinearDefaults(file pyjson.Object) (layers.Config, error) {
	c := kimiLinearAttention{Heads: 32, Dim: 128, Taps: 4, Context: 1 << 20, Unrotated: true}
	if err := file.Decode(&c); err != nil {
		return layers.Config{}, err
	}
	if c.Published.GateBound != nil {
		return layers.Config{}, fmt.Errorf("%w: gate_lower_bound in linear_attn_config", errors.ErrUnsupported)
	}
	if c.Published.FullRankGate {
		return layers.Config{}, fmt.Errorf("%w: use_full_rank_gate in linear_attn_config", errors.ErrUnsupported)
	}
	if !c.Unrotated {
		return layers.Config{}, fmt.Errorf("%w: mla_use_nope is false", errors.ErrUnsupported)
	}
	heads, dim, taps := cmp.Or(c.Published.Heads, c.Heads), cmp.Or(c.Published.Dim, c.Dim), cmp.Or(c.Published.Taps, c.Taps)
	recurrent, err := c.deltaLayers()
	delta := layers.Delta{Layers: recurrent, Heads: int(heads), Dim: int(dim), Taps: int(taps)}
	return layers.Config{MaxPositions: c.Context, Epsilon: 1e-5, Latent: true, LatentEpsilon: latentEpsilon, Unrotated: true, Delta: delta}, cmp.Or(err,
		layers.Positive("linear_attn_config.num_heads", heads), layers.Positive("linear_attn_config.head_dim", dim), layers.Positive("linear_attn_config.short_conv_kernel_size", taps))
}

// deltaLayers counts from 0, where Moonshot's lists count from 1.
func (c kimiLinearAttention) deltaLayers() (recurrent []int, err error) {
	if c.Kinds == nil {
		all := slices.Sorted(slices.Values(slices.Concat(c.Published.Delta, c.Published.Full)))
		for i, number := range all {
			if number != i+1 {
				break
			}
			c.Kinds = append(c.Kinds, "")
		}
		if len(c.Kinds) != len(all) || len(all) != int(c.Layers) {
			return nil, fmt.Errorf("kda_layers and full_attn_layers in linear_attn_config must name each layer once, from 1 to num_hidden_layers (%d)", c.Layers)
		}
		for _, number := range c.Published.Delta {
			c.Kinds[number-1] = layers.DeltaKind
		}
	}
	for layer, kind := range c.Kinds {
		if kind == layers.DeltaKind {
			recurrent = append(recurrent, layer)
		}
	}
	switch {
	case len(c.Kinds) != int(c.Layers):
		return nil, fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(c.Kinds), c.Layers)
	case len(recurrent) == len(c.Kinds) && c.Layers > 0:
		return nil, fmt.Errorf("%w: a model without full_attn_layers", errors.ErrUnsupported)
	}
	return recurrent, nil
}

func kimiLinearSparsity(file pyjson.Object) (sparsity, error) {
	c := struct {
		Experts      pyjson.Count  `json:"num_experts"`
		Shared       pyjson.Count  `json:"num_shared_experts"`
		Width        pyjson.Count  `json:"moe_intermediate_size"`
		Chosen       pyjson.Count  `json:"num_experts_per_token"`
		Groups       pyjson.Count  `json:"num_expert_group"`
		ChosenGroups pyjson.Count  `json:"topk_group"`
		FirstSparse  pyjson.Count  `json:"first_k_dense_replace"`
		Frequency    pyjson.Count  `json:"moe_layer_freq"`
		Predictors   pyjson.Count  `json:"num_nextn_predict_layers"`
		Normalize    pyjson.Switch `json:"moe_renormalize"`
		Scale        float32       `json:"routed_scaling_factor"`
		Scoring      string        `json:"moe_router_activation_func"`
		Kinds        []string      `json:"mlp_layer_types"`
	}{Shared: 1, Chosen: 8, Groups: 1, ChosenGroups: 1, FirstSparse: 1, Normalize: true, Scale: 2.446, Scoring: "sigmoid"}
	if err := file.Decode(&c); err != nil {
		return sparsity{}, err
	}
	if c.Scoring != "sigmoid" {
		return sparsity{}, fmt.Errorf("%w: moe_router_activation_func %q", errors.ErrUnsupported, c.Scoring)
	}
	s := sparsity{
		mixture: layers.Mixture{
			Routing: backend.Routing{Chosen: int(c.Chosen), Groups: int(c.Groups), ChosenGroups: int(c.ChosenGroups), Normalize: bool(c.Normalize), Scale: c.Scale},
			Experts: int(c.Experts), Width: int(c.Width), SharedWidth: int(c.Shared) * int(c.Width), Biased: true, Numbered: true,
		},
		isSparse:   func(layer int) bool { return layer >= int(c.FirstSparse) },
		period:     int(c.Frequency),
		predictors: int(c.Predictors),
	}
	if c.Kinds != nil {
		s.isSparse = func(layer int) bool { return layer < len(c.Kinds) && c.Kinds[layer] == "sparse" }
	}
	return s, cmp.Or(layers.Positive("num_experts", c.Experts), layers.Positive("num_experts_per_token", c.Chosen), layers.Positive("moe_intermediate_size", c.Width),
		s.mixture.Check(s.mixture.Experts))
}
