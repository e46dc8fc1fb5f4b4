package parallel

import (
	"context"

	"github.com/eaglet/eaglet/backend"
)

// A Collective is one rank's connection to all the others. It moves bytes and does no
// arithmetic, so no library decides the order of a sum. Package paralleltest checks this contract.
//
// Only Abort may be called while another method runs.
type Collective interface {
	// Rank counts from 0 to Size − 1.
	Rank() int
	// Size is the number of ranks in all processes.
	Size() int
	// Send queues a copy of a message, which may be empty, for another rank. It does not wait
	// for that rank, and the message travels while this one does other work.
	Send(to int, message []byte) error
	// Receive waits for another rank's next message. Messages arrive in the order in which they were sent.
	// If ctx ends first, no message is lost. The bytes are valid until the next Receive.
	Receive(ctx context.Context, from int) ([]byte, error)
	// Abort gives up on the other ranks: waits end, calls fail, and Close waits for no one.
	// It still tries, briefly, to deliver what was sent before.
	Abort()
	// Close delivers what was sent and leaves. Further calls do nothing.
	Close() error
}

// Direct is a [Collective] that moves tensors between devices by itself. With any other collective,
// tensors pass through the host as messages.
type Direct interface {
	Collective
	// Exchange queues transfers on the rank's backend, in order with its other work. They all proceed
	// together. Between two ranks, sends and receives pair up in order, and each pair has one shape.
	// The backend's Sync then waits for the peers, until Abort.
	Exchange(sends, receives []Transfer) error
}

// A Transfer is a tensor that goes to another rank, or comes from it. It has at least one row, and may have gaps between rows.
type Transfer struct {
	Peer   int
	Tensor backend.Tensor
}

// A Rank is one device with its connection to the others.
type Rank struct {
	Backend    backend.Backend
	Collective Collective
}
