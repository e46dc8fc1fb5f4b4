package kernels

const (
	// RoutingWords is the shared memory that routing a token takes for each expert.
	RoutingWords = 3
	// These bound a launch of [Mix]. MixItems counts its blocks too.
	MixTokens, MixVisits, MixItems = 64, 1 << 16 / MixTokens, 1 << 20
	// BoardBytes is the start of its shared memory.
	BoardBytes = 32
)

var expertConstants = map[string]int{"RoutingWords": RoutingWords, "MixTokens": MixTokens, "MixItems": MixItems, "BoardBytes": BoardBytes}

const (
	Route = firstExpert + iota
	Group
	Combine
	Mix
	firstProduct
)

var expertKernels = []Entry{
	Route - firstExpert:   {"route", RouteArgs{}, "Lanes", "1"},
	Group - firstExpert:   {"group", GroupArgs{}, most, "1"},
	Combine - firstExpert: {"combine", CombineArgs{}, most, "1"},
	Mix - firstExpert:     {"mix", MixArgs{}, multiplying, "2"},
}

// An Assignment is one token's use of an expert, with its rows among the inputs and the outputs
// of all experts. Those are -1 if the expert is absent.
type Assignment struct{ Expert, Input, Output int32 }

// A Run is Count consecutive assignments to one expert.
type Run struct {
	First Assignment
	Count int32
}

// A Routing is a backend.Routing with its bias, which may be 0.
type Routing struct {
	Bias                                  Ptr[float32]
	Experts, Chosen, Groups, ChosenGroups int32
	Softmax, Normalize                    Flag
	Scale, _                              float32
}

// RouteArgs sets IDs and Weights.
type RouteArgs struct {
	IDs, Weights, Logits View
	Routing              Routing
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
	// Biases, if set, has a row for each expert.
	Biases       Ptr[float32]
	Cols, Chosen int32
}

// MixCounters order the blocks of a launch of [Mix], and are 0 between launches.
type MixCounters struct{ Tickets, Finished int32 }

// A Projection is one of the three matrices of every expert. They differ in no size.
type Projection struct {
	Table                        Ptr[Matrix]
	Inputs                       Ptr[uint32]
	Rows, Steps, SegmentShift, _ int32
}

// A SharedExpert has been multiplied by its gate and up. Inputs is room for those of Down. Without a shared expert, all is 0.
type SharedExpert struct {
	Gate, Up View
	Down     Matrix
	Inputs   Ptr[uint32]
	// Logits, if set, has one for each token, whose sigmoid multiplies the output.
	Logits Ptr[float32]
}

// MixArgs is all that the experts do for a few tokens, which are arranged as Gate's inputs. Down's inputs are room for a row for each visit.
type MixArgs struct {
	Dst View
	// The choices are made from Logits, if that is set. If not, Routing has only Experts and Chosen, and bad IDs set Fault.
	Logits, IDs, Weights View
	Routing              Routing
	Fault                Ptr[int32]

	Gate, Down Projection
	Up         Ptr[Matrix]
	Biases     ExpertBiases
	Activation Activation
	Shared     SharedExpert

	Counters       Ptr[MixCounters]
	Tokens, Blocks int32
	Accumulate     Flag
	// So many warps of a block route a token each at a time.
	Routers, _ int32
	// These are offsets in shared memory; mix_plan.cuh says what lies there. Before them are the board, and the threads' notes.
	VisitsAt, PartiesAt, ScratchAt int32
}
