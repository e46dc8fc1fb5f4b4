package target

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/layers"
)

// sparsity says which layers have experts. The zero value has none.
type sparsity struct {
	mixture  layers.Mixture
	isSparse func(layer int) bool
	// period is moe_layer_freq, or 0.
	period int
	// predictors counts the layers after the last that predict further tokens.
	predictors int
}

// mixtureAt returns nil for a dense layer. The makers' code keeps the layers between multiples of
// moe_layer_freq dense, and transformers does not, so there it counts whether the checkpoint has an MLP.
func (s *sparsity) mixtureAt(layer int, hasMLP bool) *layers.Mixture {
	if s.isSparse == nil || !s.isSparse(layer) || hasMLP && s.period > 0 && layer%s.period != 0 {
		return nil
	}
	return &s.mixture
}

// deepSeekSparsity ignores scoring_func and topk_method, as transformers does. A model that
// was trained with another method has no correction bias, and is refused for that.
func deepSeekSparsity(file pyjson.Object) (sparsity, error) {
	c := struct {
		Experts      pyjson.Count  `json:"n_routed_experts"`
		LocalExperts pyjson.Count  `json:"num_local_experts"`
		Shared       pyjson.Count  `json:"n_shared_experts"`
		Width        pyjson.Count  `json:"moe_intermediate_size"`
		Chosen       pyjson.Count  `json:"num_experts_per_tok"`
		Groups       pyjson.Count  `json:"n_group"`
		ChosenGroups pyjson.Count  `json:"topk_group"`
		FirstSparse  pyjson.Count  `json:"first_k_dense_replace"`
		Frequency    pyjson.Count  `json:"moe_layer_freq"`
		Predictors   pyjson.Count  `json:"num_nextn_predict_layers"`
		MTPLayers    pyjson.Count  `json:"num_mtp_layers"` // transformers 5's name for the same
		Normalize    pyjson.Switch `json:"norm_topk_prob"`
		Scale        float32       `json:"routed_scaling_factor"`
	}{Shared: 1, Chosen: 8, Groups: 8, ChosenGroups: 4, FirstSparse: 3, Normalize: true, Scale: 2.5}
	if err := file.Decode(&c); err != nil {
		return sparsity{}, err
	}
	c.Experts = cmp.Or(c.LocalExperts, c.Experts)
	s := sparsity{
		mixture: layers.Mixture{
			Routing: backend.Routing{
				Chosen: int(c.Chosen), Groups: int(c.Groups), ChosenGroups: int(c.ChosenGroups),
				Normalize: bool(c.Normalize), Scale: c.Scale,
			},
			Experts: int(c.Experts), Width: int(c.Width), SharedWidth: int(c.Shared) * int(c.Width), Biased: true,
		},
		isSparse:   func(layer int) bool { return layer >= int(c.FirstSparse) },
		period:     int(c.Frequency),
		predictors: int(max(c.Predictors, c.MTPLayers)),
	}
	return s, cmp.Or(layers.Positive("n_routed_experts", c.Experts), layers.Positive("moe_intermediate_size", c.Width), s.mixture.Check(s.mixture.Experts))
}

func qwenSparsity(file pyjson.Object) (sparsity, error) {
	c := struct {
		Experts      pyjson.Count  `json:"num_experts"`
		LocalExperts pyjson.Count  `json:"num_local_experts"` // transformers 5 saves this
		Width        pyjson.Count  `json:"moe_intermediate_size"`
		Chosen       pyjson.Count  `json:"num_experts_per_tok"`
		Step         pyjson.Count  `json:"decoder_sparse_step"`
		Dense        pyjson.Counts `json:"mlp_only_layers"`
		Normalize    bool          `json:"norm_topk_prob"`
	}{Chosen: 8, Step: 1}
	if err := file.Decode(&c); err != nil {
		return sparsity{}, err
	}
	c.Experts = cmp.Or(c.LocalExperts, c.Experts)
	s := sparsity{
		mixture: layers.Mixture{
			Routing: backend.Routing{Chosen: int(c.Chosen), Softmax: true, Normalize: c.Normalize, Scale: 1},
			Experts: int(c.Experts), Width: int(c.Width),
		},
		isSparse: func(layer int) bool { return !slices.Contains(c.Dense, layer) && (layer+1)%int(c.Step) == 0 },
	}
	return s, cmp.Or(layers.Positive("num_experts", c.Experts), layers.Positive("moe_intermediate_size", c.Width),
		layers.Positive("decoder_sparse_step", c.Step), s.mixture.Check(s.mixture.Experts))
}
