package backend

import (
	"fmt"
	"math"
)

// maxExperts keeps ids exact as float32.
const maxExperts = 1 << 24

// Routing says how a token's logits choose its experts, with the keys of config.json.
//
// Scores are the sigmoid or softmax of the logits. Experts are ranked by score
// plus bias, the lower id winning a tie, but weighted by score alone.
type Routing struct {
	Chosen  int  // num_experts_per_tok
	Softmax bool // scoring_func
	// With Groups over 1, consecutive experts form that many groups, ranked by the sum
	// of their two best. Experts are chosen from the ChosenGroups best only.
	Groups, ChosenGroups int // n_group, topk_group
	// Normalize divides a token's weights by their sum plus 1e-20. Scale then multiplies them.
	Normalize bool    // norm_topk_prob
	Scale     float32 // routed_scaling_factor
}

// Check returns why the rule cannot choose among that many experts, or nil.
func (r Routing) Check(experts int) error {
	eligible := experts
	if r.Groups > 1 {
		if experts%r.Groups != 0 || experts/r.Groups < 2 || r.ChosenGroups < 1 || r.ChosenGroups > r.Groups {
			return fmt.Errorf("%d experts cannot form %d groups (n_group) of which %d are chosen (topk_group)", experts, r.Groups, r.ChosenGroups)
		}
		eligible = experts / r.Groups * r.ChosenGroups
	}
	if r.Chosen < 1 || r.Chosen > eligible || experts > maxExperts {
		return fmt.Errorf("%d experts (num_experts_per_tok) cannot be chosen from %d", r.Chosen, eligible)
	}
	if !(r.Scale > 0 && r.Scale <= math.MaxFloat32) {
		return fmt.Errorf("the scale of the experts (routed_scaling_factor) is %v; it must be positive", r.Scale)
	}
	return nil
}

// Choices has a row for each token, and a column for each expert that it goes to.
type Choices struct {
	// Experts holds ids, as whole float32 values in ascending order, and Weights what their outputs are multiplied by.
	Experts, Weights Tensor
}

// An Expert computes Down·(silu(Gate·x)·(Up·x)). The zero value is an absent one.
type Expert struct{ Gate, Up, Down Weight }

// Experts is a layer's [Expert] list on a backend. It does not own their weights.
type Experts interface{ Resource }
