package op

import "github.com/eaglet/eaglet/backend"

// A Routine names work that comes again and again, such as the layers of a decoding pass.
//
// Routines with equal keys, and with tensors of the same shapes, must queue the same operations with
// the same arguments, apart from these tensors and plans. Any other tensor must be allocated and freed
// within the work. The work may not wait, make or release a resource, or repeat another routine.
type Routine struct {
	// Key must be comparable.
	Key     any
	Tensors []backend.Tensor
	Plans   []backend.Plan
}

// A Repeater is a [backend.Backend] that keeps what routines have queued.
type Repeater interface {
	// Repeat has the effect of work. It calls that only if it has kept nothing that fits.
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
