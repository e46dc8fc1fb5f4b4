package target

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/layers"
)

// kimiLinearDefaults reads what Kimi-Linear's config.json says of attention in its own words.
func kimiLinearDefaults(text []byte) (layers.Config, error) {
	type linearAttention struct {
		Delta checkpoint.Counts `json:"kda_layers"`
		Full  checkpoint.Counts `json:"full_attn_layers"`
		Heads checkpoint.Count  `json:"num_heads"`
		Dim   checkpoint.Count  `json:"head_dim"`
		Taps  checkpoint.Count  `json:"short_conv_kernel_size"`
	}
	c := struct {
		Linear    linearAttention  `json:"linear_attn_config"`
		Layers    checkpoint.Count `json:"num_hidden_layers"`
		Context   checkpoint.Count `json:"model_max_length"`
		Unrotated bool             `json:"mla_use_nope"`
	}{Linear: linearAttention{Taps: 4}, Context: 4096, Unrotated: true}
	if err := checkpoint.Unmarshal(text, &c); err != nil {
		return layers.Config{}, err
	}
	l := c.Linear
	err := cmp.Or(layers.Positive("linear_attn_config.num_heads", l.Heads), layers.Positive("linear_attn_config.head_dim", l.Dim),
		layers.Positive("linear_attn_config.short_conv_kernel_size", l.Taps), checkLayerLists(l.Delta, l.Full, int(c.Layers)))
	if !c.Unrotated {
		err = fmt.Errorf("%w: mla_use_nope is false", errors.ErrUnsupported)
	} else if err == nil && len(l.Full) == 0 {
		err = fmt.Errorf("%w: a model without full_attn_layers", errors.ErrUnsupported)
	}
	delta := layers.Delta{Heads: int(l.Heads), Dim: int(l.Dim), Taps: int(l.Taps)}
	for _, number := range slices.Sorted(slices.Values(l.Delta)) {
		delta.Layers = append(delta.Layers, number-1)
	}
	return layers.Config{MaxPositions: c.Context, Latent: true, LatentEpsilon: latentEpsilon, Unrotated: true, Delta: delta}, err
}

func checkLayerLists(delta, full []int, layers int) error {
	all := slices.Sorted(slices.Values(slices.Concat(delta, full)))
	if len(all) != layers || layers > 0 && (all[0] != 1 || all[layers-1] != layers || len(slices.Compact(all)) != layers) {
		return fmt.Errorf("kda_layers and full_attn_layers in linear_attn_config must name each layer once, from 1 to num_hidden_layers (%d)", layers)
	}
	return nil
}

func kimiLinearSparsity(text []byte) (sparsity, error) {
	c := struct {
		Experts      checkpoint.Count `json:"num_experts"`
		Shared       checkpoint.Count `json:"num_shared_experts"`
		Width        checkpoint.Count `json:"moe_intermediate_size"`
		Chosen       checkpoint.Count `json:"num_experts_per_token"`
		Groups       checkpoint.Count `json:"num_expert_group"`
		ChosenGroups checkpoint.Count `json:"topk_group"`
		FirstSparse  checkpoint.Count `json:"first_k_dense_replace"`
		Frequency    checkpoint.Count `json:"moe_layer_freq"`
		Predictors   checkpoint.Count `json:"num_nextn_predict_layers"`
		Normalize    bool             `json:"moe_renormalize"`
		Scale        float32          `json:"routed_scaling_factor"`
		Scoring      string           `json:"moe_router_activation_func"`
	}{Groups: 1, ChosenGroups: 1, Frequency: 1, Normalize: true, Scale: 1, Scoring: "sigmoid"}
	if err := checkpoint.Unmarshal(text, &c); err != nil {
		return sparsity{}, err
	}
	if c.Scoring != "sigmoid" {
		return sparsity{}, fmt.Errorf("%w: moe_router_activation_func %q", errors.ErrUnsupported, c.Scoring)
	}
	s := sparsity{
		mixture: layers.Mixture{
			Routing: backend.Routing{Chosen: int(c.Chosen), Groups: int(c.Groups), ChosenGroups: int(c.ChosenGroups), Normalize: c.Normalize, Scale: c.Scale},
			Experts: int(c.Experts), Width: int(c.Width), SharedWidth: int(c.Shared) * int(c.Width), Biased: true, Numbered: true,
		},
		isSparse:   func(layer int) bool { return layer >= int(c.FirstSparse) && layer%int(c.Frequency) == 0 },
		predictors: int(c.Predictors),
	}
	return s, cmp.Or(layers.Positive("num_experts", c.Experts), layers.Positive("num_experts_per_token", c.Chosen), layers.Positive("moe_intermediate_size", c.Width),
		layers.Positive("moe_layer_freq", c.Frequency), s.mixture.Check(s.mixture.Experts))
}
