package gpu

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

// A Link carries messages between a card and those of other ranks.
type Link interface {
	// Queue puts messages on the stream together, and returns once they are there. The card is current.
	Queue(stream uintptr, sends, receives []driver.Message) error
	// Err is set before queued messages are given up, which the stream takes for success.
	Err() error
}

// A Transfer is a tensor that goes to a peer, or comes from it.
type Transfer struct {
	Peer   int
	Tensor backend.Tensor
}

// A transfer has the view that was asked for, and a dense one that travels, which may be the same.
type transfer struct {
	peer         int
	given, dense view
}

// LinkLibraries lists the usual names of the vendor's library of collectives.
func (b *Backend) LinkLibraries() []string { return b.vendor.LinkLibraries }

// OnCard runs work on one thread, with the card current.
func (b *Backend) OnCard(work func() error) (err error) {
	b.run(func() {
		if err = b.named(b.failure); err == nil {
			err = work()
		}
	})
	return err
}

// Drain waits until no transfer is under way. Unlike Sync, it leaves an operation's fault to be found.
func (b *Backend) Drain() error {
	if b.unconfirmed == nil {
		return nil
	}
	b.wait()
	return b.named(b.failure)
}

// Exchange queues transfers in order with the kernels. After a fault that awaits Sync, or
// with a bad tensor, it queues none. If the link fails, so does the backend, for good.
//
// Transfers go between batches, and so into no graph. NCCL wants both ends of a captured
// transfer to come from one capture, while each backend captures and evicts as it sees fit.
func (b *Backend) Exchange(link Link, sends, receives []Transfer) error {
	if !b.ok() || len(sends)+len(receives) == 0 {
		return b.named(cmp.Or(b.failure, b.err))
	}
	var borrowed []span
	defer func() { b.give(borrowed...) }()
	outgoing, incoming := b.densely(sends, &borrowed), b.densely(receives, &borrowed)
	if err := b.err; err != nil {
		b.err = nil
		return b.named(err)
	}
	for _, t := range outgoing {
		if t.dense != t.given {
			b.copy(t.dense, t.given, 0)
		}
	}
	b.queue.graphs.limit = mostShortGraphs
	b.run(func() {
		if b.flush(); b.failure == nil {
			b.unconfirmed, b.failure = link, link.Queue(b.stream, messages(outgoing), messages(incoming))
		}
	})
	for _, t := range incoming {
		if t.dense != t.given {
			b.copy(t.given, t.dense, 0)
		}
	}
	return b.named(b.failure)
}

// densely borrows memory for the tensors that have gaps, or records a fault.
func (b *Backend) densely(requested []Transfer, borrowed *[]span) []transfer {
	transfers := make([]transfer, len(requested))
	for i, r := range requested {
		v := b.view(r.Tensor)
		if transfers[i] = (transfer{r.Peer, v, v}); v.rows*v.cols == 0 {
			b.fail(errors.New("Exchange: a tensor is empty"))
		} else if v.rows > 1 && v.Stride != int64(v.cols) {
			memory := b.borrow(floatBytes * v.rows * v.cols)
			*borrowed, transfers[i].dense = append(*borrowed, memory), denseView(memory.address, v.rows, v.cols)
		}
	}
	return transfers
}

func messages(transfers []transfer) []driver.Message {
	all := make([]driver.Message, len(transfers))
	for i, t := range transfers {
		all[i] = driver.Message{Peer: t.peer, Count: t.dense.rows * t.dense.cols, Address: uint64(t.dense.Values)}
	}
	return all
}

// confirmTransfers needs the card to be idle. What was given up has left tensors and caches undefined.
func (b *Backend) confirmTransfers() {
	if b.unconfirmed != nil {
		b.unconfirmed, b.failure = nil, b.unconfirmed.Err()
	}
}
