package op

import "github.com/eaglet/eaglet/backend"

// A Routine names work that is queued many times, such as the layers of a decoding pass. A [Repeater] can record
// the work once and replay it, which saves the host's time. On GPUs, targets, EAGLE heads and block drafts run their
// layers as routines, so a model's pass must queue the same operations whenever it has the same shapes.
//
// Routines with equal keys, and with tensors of the same shapes, must queue the same operations with
// the same arguments, apart from Tensors and Plans. Any other tensor must be allocated and freed
// within the work. The work must not wait, make or release a resource, or repeat another routine.
type Routine struct {
	// Key identifies the work, and must be comparable.
	Key any
	// Tensors and Plans are the arguments that may change from one time to the next.
	Tensors []backend.Tensor
	Plans   []backend.Plan
}

// A Repeater is a [backend.Backend] that can record and replay a [Routine].
type Repeater interface {
	// Repeat has the same effect as calling work. It calls work only if it has no recording that fits.
	Repeat(r Routine, work func())
}

// Repeat queues a routine's work on b, which need not be a [Repeater].
func Repeat(b backend.Backend, r Routine, work func()) {
	if repeater, ok := b.(Repeater); ok {
		repeater.Repeat(r, work)
	} else {
		work()
	}
}
