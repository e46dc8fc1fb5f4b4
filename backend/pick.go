package backend

// A Picker is a [Backend] that can choose tokens where their logits lie, so that
// only the tokens go back to the host.
type Picker interface {
	// Pick sets row i of dst, which has one column, to the token that rules[i] chooses
	// from row i of logits. That is -1 if the row holds NaN or +∞, or nothing but −∞.
	// tokens, unless it is nil, is a vector with the token of each column.
	// A temperature that is negative or NaN is a fault. The mass for TopP may be summed in float32.
	Pick(dst, logits Tensor, tokens Weight, rules []PickRule)
}

// A PickRule has the same fields as speculative.PickRule, and converts to it. That type defines the choice.
type PickRule struct {
	Temperature float64
	TopK        int
	TopP, MinP  float64
	Key         uint64
}
