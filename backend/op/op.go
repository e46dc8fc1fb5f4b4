// Package op declares the operations that only some models need, and that are not methods of [backend.Backend].
//
// An operation is a struct whose fields are its operands. [Run] queues one, under the rules of package backend.
// A backend takes operations by implementing [Runner]. A [Basic] operation computes something new, so a model that
// needs it does not open on a backend without it. A [Fused] one only joins other operations, and runs anywhere.
//
// # Adding an operation
//
//  1. Declare a struct that implements [Basic], like [Scale], or [Fused], like [SumNorm]. [Op] says which
//     fields it may have. If it is a basic operation of this package, list it in [All].
//  2. In each backend that has a kernel for it, list it in Ops. In RunOp, call Validate and then the kernel.
//  3. In the model, call [Run] in the pass. For a basic operation, also call [Check] when the model opens.
//
// Packages backendtest and parallel need no code for it. backendtest.Check runs its examples, compares the kernel
// with the reference or the unfused form, and checks exactness, strides, NaN and misuse. An operation with a cache
// layer is checked on chunks, ragged batches and trees.
//
// Package parallel runs it on each rank of one stage, with that rank's slices of the weights. The stage is that
// of its cache layer, or else of its weights, or else of its sources. If the products of one of its weights must be
// summed or gathered across ranks, a fused operation runs unfused, and a basic one is a fault.
//
// A backend that lists an operation must honor all of its fields. A released operation therefore never gains a field
// that changes its results, since older backends would ignore it. Declare a new operation instead.
//
// An operation may also live in your own package, with a backend of yours that lists it. engine.NewPlan knows only
// those of [All].
package op

import (
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
)

// An Op is one operation with its operands. It is a struct that is passed by value, and is [Basic] or [Fused].
//
// All of its fields must be exported. Each is a [backend.Tensor], [backend.Weight], [backend.Rotary],
// [backend.Experts], int, float32 or bool, or a struct of those. At most one is a [backend.CacheLayer].
// A tensor has the rows of the first token, then those of the second, and so on.
// These tags may be on a field, or on a struct around it:
//
//	op:"dst"       the tensor or the cache layer is written
//	op:"optional"  the weight or the rotary table may be nil
//	op:"sparse"    only a few of the weight's rows are read, so a plan does not count it
//	op:"stacked"   the tensor has terms one below the other, each with a row for every token
type Op interface {
	// Validate returns why the operands do not fit together, or nil. It may assume that each
	// tensor is in bounds, and that each resource is the backend's own.
	Validate(sizes Sizes) error
	// Examples returns the cases that a backend is checked on. The first must be valid. The check for misuse
	// spoils each of its operands in turn, so it should set the optional ones too.
	Examples() []Example
}

// A Basic operation computes something that no method of a backend can. It must not write to a cache.
type Basic interface {
	Op
	// Reference computes one token's results in plain Go, with one Result for each destination in the order of the fields.
	// It is called on the operation of an [Example].
	Reference(t Token) []Result
}

// A Fused operation joins others, and gives exactly the same bits as they do. Every backend can therefore run it.
type Fused interface {
	Op
	// Unfused queues the operations that it joins.
	Unfused(b backend.Backend)
}

// A Windowed operation reads only the end of each token's context from its cache. Package backendtest
// frees the pages behind the window or fills them with NaN, and a plan does not count them.
type Windowed interface {
	Op
	// WindowTokens returns the most tokens that one sees, itself included, or 0 if it sees all.
	WindowTokens() int
}

// Sizes holds what [Op.Validate] needs to know of a cache layer, which only the backend can look up.
type Sizes struct {
	// Cache is the layout of its cache, and Tokens the number of new tokens in its plan.
	Cache  backend.CacheLayout
	Tokens int

	_ [0]func() // no ==, so that fields of any type can be added
}

// A Runner is a [backend.Backend] that has kernels for some operations.
type Runner interface {
	// Ops returns a zero value of each of those operations. The list never changes, and the call needs no lock.
	Ops() []Op
	// RunOp queues an operation. One that is not among Ops is a fault, with the error of [Check].
	// One that fails [Op.Validate] is a fault too.
	RunOp(o Op)
}

// All returns a zero value of each [Basic] operation of this package.
func All() []Op {
	return []Op{
		Activate{}, Attention{}, Convolve{}, GELU{}, GeneralExperts{}, KeepTop{}, LayerNorm{}, Lookup{},
		MixResiduals{}, Rescore{}, Scale{}, SigmoidGate{}, SoftCap{}, Turn{},
	}
}

func listed(b backend.Backend, o Op) bool {
	r, ok := b.(Runner)
	return ok && slices.ContainsFunc(r.Ops(), func(other Op) bool { return reflect.TypeOf(other) == reflect.TypeOf(o) })
}

// Check returns an [errors.ErrUnsupported] that names o's type, unless b has a kernel for operations
// of that type. A model calls it when it opens, with a zero value of each [Basic] one that it needs.
func Check(b backend.Backend, o Op) error {
	if listed(b, o) {
		return nil
	}
	return fault.Unsupported("%T on %s", o, b.Name())
}

// Run queues o on b. A [Fused] operation runs unfused if b has no kernel for it. An [Activate], [Attention] or
// [GeneralExperts] that uses none of its options runs as the backend's own method, so it works on every backend.
//
// Any other operation that [Check] would refuse is a fault. A backend that is no [Runner] cannot be told
// the cause, and reports a missing tensor instead.
func Run(b backend.Backend, o Op) {
	if runAsMethod(b, o) {
		return
	}
	if fused, ok := o.(Fused); ok && !listed(b, o) {
		fused.Unfused(b)
	} else if r, ok := b.(Runner); ok {
		r.RunOp(o)
	} else {
		b.Copy(backend.Tensor{}, backend.Tensor{})
	}
}

// runAsMethod queues o if a method of the backend does the same, and reports whether it did.
func runAsMethod(b backend.Backend, o Op) (ran bool) {
	switch o := o.(type) {
	case Activate:
		if ran = o.Activation == (Activation{}); ran {
			b.SwiGLU(o.Dst, o.Gate, o.Up)
		}
	case Attention:
		if ran = o.Window == 0 && o.Sinks == nil && !o.Ahead && !o.Wide; ran {
			b.Attend(o.At, o.Dst, o.Queries, o.Scale)
		}
	case GeneralExperts:
		if ran = o.Activation == (Activation{}) && o.Biases == (ExpertBiases{}); ran {
			b.MixExperts(o.Dst, o.X, o.Experts, o.Choices)
		}
	}
	return ran
}
