package schema

import (
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// The limits on a schema. The comment of Schema in package speculative/grammar states them.
const (
	maxBytes        = 2 << 20
	maxValues       = 1 << 18 // in the text
	maxNesting      = 256     // of arrays and objects in the text, and of groups in a pattern
	maxDepth        = 256     // of schemas that apply to one value, one inside another
	maxAlternatives = 1024
	maxStates       = 1 << 14 // of the automaton that counts items or members, or divides a number
	maxPattern      = 1 << 16
	maxDigits       = 400 // of a number in the schema
	maxURI          = 2048

	// maxWork bounds the time and memory of compiling. A unit is about a tenth of a microsecond.
	maxWork          = 3 << 20
	costOfTerm       = 6
	costOfArithmetic = 4
	costOfNode       = 4
	costOfError      = 64
)

// costOf is the work of arithmetic on v.
func costOf(v *big.Rat) int { return costOfArithmetic + (v.Num().BitLen()+v.Denom().BitLen())/16 }

// unbounded is a count that no output reaches.
const unbounded = math.MaxInt32 - 1

// spend reports whether compiling may go on.
func (c *compiler) spend(work int) bool {
	if c.work += work; c.work > maxWork && c.err == nil {
		c.err = tooComplex(c.at, "the schema takes more than %d steps to compile", maxWork)
	}
	return c.err == nil
}

// fail keeps the first error. Results after that mean nothing, and are not kept.
func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// A fault is an error at a place in the schema. Most are never shown, so the text is made on demand.
type fault struct {
	at      *node
	format  string
	details []any
	wraps   []error
}

func (f *fault) Error() string {
	subject := "the schema"
	if f.at.parent != nil {
		subject += "'s " + f.at.place()
	}
	return subject + " " + fmt.Sprintf(f.format, f.details...)
}

func (f *fault) Unwrap() []error { return f.wraps }

// invalid reports what no draft allows.
func invalid(at *node, format string, details ...any) error {
	return &fault{at, format, details, nil}
}

func unsupported(at *node, format string, details ...any) error {
	return &fault{at, "cannot be enforced, since " + format, details, []error{errors.ErrUnsupported}}
}

func tooComplex(at *node, format string, details ...any) error {
	return &fault{at, "is too complex, since " + format, details, []error{errors.ErrUnsupported, expr.ErrTooComplex}}
}
