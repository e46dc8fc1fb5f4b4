// Package op declares the operations that are not methods of [backend.Backend].
//
// An operation is a struct whose fields are its operands. [Run] queues one, under the rules of
// package backend, and a backend takes them by implementing [Runner]. From the declaration alone,
// package backendtest checks a backend's kernel, and package parallel carries it to other ranks.
package op

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// An Op is one operation with its operands. It is a struct, and is passed by value.
//
// Its fields are exported. Each is a [backend.Tensor], [backend.Weight], int, float32 or bool, a
// struct of those, or its one [backend.CacheLayer], which it only reads. None may be missing. A
// tensor that it writes has the tag `op:"dst"`. Each tensor has some rows for each token in turn.
type Op interface {
	// Validate returns why the operands do not fit together, or nil. It may assume that each
	// tensor is in bounds, and that each resource is the backend's own.
	Validate(sizes Sizes) error
	// Reference returns what one token leaves in each destination, in the order of the fields.
	// The operation is that of an [Example].
	Reference(t Token) []Result
	// Examples returns the cases that a backend is checked on. The first must be valid.
	Examples() []Example
}

// A Windowed operation reads only the end of each token's context from its cache.
type Windowed interface {
	Op
	// WindowTokens returns the most tokens that one sees, itself included.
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

// All returns a zero value of each operation of this package.
func All() []Op { return []Op{Scale{}, WindowAttend{}} }

// Check returns an [errors.ErrUnsupported] that names o's type, unless b can run operations of
// that type. A model calls it when it opens, with a zero value.
func Check(b backend.Backend, o Op) error {
	sameType := func(other Op) bool { return reflect.TypeOf(other) == reflect.TypeOf(o) }
	if r, ok := b.(Runner); ok && slices.ContainsFunc(r.Ops(), sameType) {
		return nil
	}
	return fmt.Errorf("%w: %T on %s", errors.ErrUnsupported, o, b.Name())
}

// Run queues o on b. If [Check] would refuse it, that is a fault. A backend that is no [Runner]
// cannot be told the cause, and reports a missing tensor instead.
func Run(b backend.Backend, o Op) {
	if r, ok := b.(Runner); ok {
		r.RunOp(o)
	} else {
		b.Copy(backend.Tensor{}, backend.Tensor{})
	}
}
