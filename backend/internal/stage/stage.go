// Package stage is what package parallel needs of a collective whose all-gathers are replayed in graphs.
package stage

import "github.com/eaglet/eaglet/backend"

// A Gatherer is a parallel.Direct whose all-gathers wait in the backend's queue with its other work.
type Gatherer interface {
	// Join comes once, before the other methods, and only if every rank is a Gatherer.
	Join(Peers)
	// AllGather queues the filling of a tensor without gaps, which is one piece of as many rows for each
	// rank of the stage. From then until Sync, any call of the backend may exchange messages with those ranks.
	AllGather(all backend.Tensor) error
	// Settle is called after the Sync that ends a program. It reports whether there are graphs to make or drop, and
	// does that work only when all ranks call it with idle set. The work needs memory, and a driver can deadlock if it
	// allocates while a transfer is waiting. An error means that other ranks may still be waiting for this one.
	Settle(idle bool) (wantsIdle bool, err error)
}

// Peers are the Ranks consecutive ranks of a stage from First on, of which this one is number Index.
type Peers struct {
	First, Ranks, Index int
	// Send and Receive carry messages to and from a rank, as a collective does. Receive also
	// ends at the deadline, and with the cause of a failure that the rank tells of.
	Send    func(to int, message []byte) error
	Receive func(from int) ([]byte, error)
}
