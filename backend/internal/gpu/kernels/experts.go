package kernels

var expertConstants = map[string]int{}

const (
	Route = firstExpert + iota
	Group
	Combine
	firstProduct
)

var expertKernels = []Entry{
	Route - firstExpert:   {"route", RouteArgs{}, most, "1"},
	Group - firstExpert:   {"group", GroupArgs{}, most, "1"},
	Combine - firstExpert: {"combine", CombineArgs{}, most, "1"},
}

// An Assignment is one token's use of an expert, with its rows among the inputs and the outputs
// of all experts. Those are -1 if the expert is absent.
type Assignment struct{ Expert, Input, Output int32 }

// A Run is Count consecutive assignments to one expert.
type Run struct {
	First Assignment
	Count int32
}

// RouteArgs is a backend.Routing with its tensors.
type RouteArgs struct {
	IDs, Weights, Logits                  View
	Bias                                  Ptr[float32]
	Experts, Chosen, Groups, ChosenGroups int32
	Softmax, Normalize                    Flag
	Scale, _                              float32
}

// GroupArgs sorts assignments into RunCount runs of up to RunTokens, the rest being empty. It sets Fault if ids are bad.
// An absent expert's entry in Table has no rows.
type GroupArgs struct {
	IDs                                             View
	Table                                           Ptr[Matrix]
	Assignments                                     Ptr[Assignment]
	Runs                                            Ptr[Run]
	Fault                                           Ptr[int32]
	Tokens, Chosen, Experts, RunCount, RunTokens, _ int32
}

// CombineArgs adds each token's weighted outputs to Dst.
type CombineArgs struct {
	Dst, Outputs, Weights View
	Assignments           Ptr[Assignment]
	Cols, Chosen          int32
}
