package target

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/layers"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// kimiLinearAttention has Moonshot's keys, and those that transformers saves in their place.
type kimiLinearAttention struct {
	Published struct {
		Delta pyjson.Counts `json:"kda_layers"`
		Full  pyjson.Counts `json:"full_attn_layers"`
		Heads pyjson.Count  `json:"num_heads"`
		Dim   pyjson.Count  `json:"head_dim"`
		Taps  pyjson.Count  `json:"short_conv_kernel_size"`
	} `json:"linear_attn_config"`
	Kinds []string     `json:"layer_types"`
	Heads pyjson.Count `json:"linear_num_heads"`
	Dim   pyjson.Count `json:"linear_head_dim"`
	Taps  pyjson.Count `json:"linear_conv_kernel_dim"`

	Layers    pyjson.Count `json:"num_hidden_layers"`
	Context   pyjson.Count `json:"model_max_length"`
	Unrotated bool         `json:"mla_use_nope"`
}

func kimiLinearDefaults(text []byte) (layers.Config, error) {
	c := kimiLinearAttention{Heads: 32, Dim: 128, Taps: 4, Context: 1 << 20, Unrotated: true}
	if err := pyjson.Unmarshal(text, &c); err != nil {
		return layers.Config{}, err
	}
	var keys struct {
		Published map[string]any `json:"linear_attn_config"`
	}
	_ = json.Unmarshal(text, &keys) // which has just been read
	for _, key := range slices.Sorted(maps.Keys(keys.Published)) {
		if known := []string{"kda_layers", "full_attn_layers", "num_heads", "head_dim", "short_conv_kernel_size"}; !slices.Contains(known, key) && keys.Published[key] != nil {
			return layers.Config{}, fmt.Errorf("%w: %s in linear_attn_config", errors.ErrUnsupported, key)
		}
	}
	if !c.Unrotated {
		return layers.Config{}, fmt.Errorf("%w: mla_use_nope is false", errors.ErrUnsupported)
	}
	heads, dim, taps := cmp.Or(c.Published.Heads, c.Heads), cmp.Or(c.Published.Dim, c.Dim), cmp.Or(c.Published.Taps, c.Taps)
	recurrent, err := c.deltaLayers()
	delta := layers.Delta{Layers: recurrent, Heads: int(heads), Dim: int(dim), Taps: int(taps)}
	return layers.Config{MaxPositions: c.Context, Latent: true, LatentEpsilon: latentEpsilon, Unrotated: true, Delta: delta}, cmp.Or(err,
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

func kimiLinearSparsity(text []byte) (sparsity, error) {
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
	}{Shared: 1, Chosen: 8, Groups: 1, ChosenGroups: 1, FirstSparse: 1, Frequency: 1, Normalize: true, Scale: 2.446, Scoring: "sigmoid"}
	if err := pyjson.Unmarshal(text, &c); err != nil {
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
		isSparse:   func(layer int) bool { return layer >= int(c.FirstSparse) && layer%int(c.Frequency) == 0 },
		predictors: int(c.Predictors),
	}
	if c.Kinds != nil {
		s.isSparse = func(layer int) bool { return layer < len(c.Kinds) && c.Kinds[layer] == "sparse" }
	}
	return s, cmp.Or(layers.Positive("num_experts", c.Experts), layers.Positive("num_experts_per_token", c.Chosen), layers.Positive("moe_intermediate_size", c.Width),
		layers.Positive("moe_layer_freq", c.Frequency), s.mixture.Check(s.mixture.Experts))
}
