// Package op declares the operations that are not methods of [backend.Backend].
//
// An operation is a struct whose fields are its operands. [Run] queues one, under the rules of
// package backend, and a backend takes them by implementing [Runner]. From the declaration alone,
// package backendtest checks a backend's kernel, and package parallel carries it to other ranks.
package op

import (
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
)

// An Op is one operation with its operands. It is a struct that is passed by value, and is [Basic] or [Fused].
//
// Its fields are exported. Each is a [backend.Tensor], [backend.Weight], [backend.Rotary], [backend.Experts],
// int, float32 or bool, a struct of those, or its one [backend.CacheLayer]. A tensor has some rows for each
// token in turn. These tags may be on a field, or on a struct around it:
//
//	op:"dst"       the tensor or the cache layer is written
//	op:"optional"  the weight or the rotary table may be nil
//	op:"sparse"    only a few of the weight's rows are read, so a plan does not count it
//	op:"stacked"   the tensor has terms one below the other, each with a row for every token
type Op interface {
	// Validate returns why the operands do not fit together, or nil. It may assume that each
	// tensor is in bounds, and that each resource is the backend's own.
	Validate(sizes Sizes) error
	// Examples returns the cases that a backend is checked on. The first must be valid.
	Examples() []Example
}

// A Basic operation does what no method of a backend can. It does not write to a cache.
type Basic interface {
	Op
	// Reference returns what one token leaves in each destination, in the order of the fields.
	// The operation is that of an [Example].
	Reference(t Token) []Result
}

// A Fused operation joins others, and gives their very bits. Every backend can therefore run it.
type Fused interface {
	Op
	// Unfused queues the operations that it joins.
	Unfused(b backend.Backend)
}

// A Summing operation ends in products that it adds to one destination. If ranks share those
// out by their inputs, each runs it into a partial sum of its own.
type Summing interface {
	Fused
	// Sum returns that destination, whether the products are added to what it holds, and their weights or experts.
	Sum() (dst backend.Tensor, accumulate bool, by []backend.Resource)
	// Into returns the operation with another such destination.
	Into(dst backend.Tensor, accumulate bool) Op
}

// A Windowed operation reads only the end of each token's context from its cache.
type Windowed interface {
	Op
	// WindowTokens returns the most tokens that one sees, itself included, or 0 if it sees all.
	WindowTokens() int
}

// Sizes is what only a backend knows of an operation's operands.
type Sizes struct {
	// Cache is the layout of its cache, and Tokens the number of new tokens in its plan.
	Cache  backend.CacheLayout
	Tokens int

	_ [0]func() // no ==, so that fields of any type can be added
}

// A Runner is a [backend.Backend] that has kernels for some operations.
type Runner interface {
	// Ops returns a zero value of each of them, the same at every call. It needs no lock.
	Ops() []Op
	// RunOp queues an operation. One that is not among Ops is a fault, with the error of [Check],
	// and so is one that fails [Op.Validate].
	RunOp(o Op)
}

// All returns a zero value of each [Basic] operation of this package.
func All() []Op {
	return []Op{
		Activate{}, BlockAttend{}, Convolve{}, GELU{}, GeneralExperts{}, KeepTop{}, LayerNorm{}, Lookup{},
		MixResiduals{}, Rescore{}, Scale{}, SigmoidGate{}, SinkAttend{}, SoftCap{}, Turn{}, WideAttend{}, WindowAttend{},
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

// Run queues o on b, unfused if b has no kernel for it. A [Basic] operation that [Check] would refuse is
// a fault. A backend that is no [Runner] cannot be told the cause, and reports a missing tensor instead.
func Run(b backend.Backend, o Op) {
	if fused, ok := o.(Fused); ok && !listed(b, o) {
		fused.Unfused(b)
	} else if r, ok := b.(Runner); ok {
		r.RunOp(o)
	} else {
		b.Copy(backend.Tensor{}, backend.Tensor{})
	}
}
