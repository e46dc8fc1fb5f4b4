package gpu

import (
	"cmp"
	"errors"
	"runtime"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

// A Link carries messages between a card and those of other ranks.
type Link interface {
	// Queue puts messages on the stream together, and returns once they are there. The card is current.
	Queue(stream uintptr, sends, receives []driver.Message) error
	// Gather is Queue for an all-gather in place, of count floats from each of so many ranks from first on.
	Gather(stream uintptr, first, ranks int, address uint64, count int) error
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

// OnCard runs work on one thread, with the card current. It changes nothing in the backend, so any goroutine may call it.
func (b *Backend) OnCard(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := b.makeCurrent(); err != nil {
		return b.named(err)
	}
	return work()
}

// Failure is why the backend makes no more calls, or nil.
func (b *Backend) Failure() error { return b.named(b.failure) }

// Drain waits until no transfer is under way. Unlike Sync, it leaves an operation's fault to be found.
func (b *Backend) Drain() error {
	if b.unconfirmed == nil {
		return nil
	}
	b.wait()
	return b.Failure()
}

// Exchange queues transfers in order with the kernels. After a fault that awaits Sync, or
// with a bad tensor, it queues none. If the link fails, so does the backend, for good.
// Unlike the all-gathers of a [Stage], they go between batches, and so into no graph.
func (b *Backend) Exchange(link Link, sends, receives []Transfer) error {
	if !b.ok() || len(sends)+len(receives) == 0 {
		return b.named(cmp.Or(b.failure, b.err))
	}
	var borrowed []span
	defer func() { b.give(borrowed...) }()
	outgoing, incoming := b.densely(sends, &borrowed), b.densely(receives, &borrowed)
	if b.err != nil {
		return b.takeFault()
	}
	for _, t := range outgoing {
		if t.dense != t.given {
			b.copy(t.dense, t.given, 0)
		}
	}
	b.queueOn(link, func() error { return link.Queue(b.stream, messages(outgoing), messages(incoming)) })
	for _, t := range incoming {
		if t.dense != t.given {
			b.copy(t.given, t.dense, 0)
		}
	}
	return b.Failure()
}

// Rehearse runs an all-gather of count meaningless floats from each of the link's ranks, and waits for it.
func (b *Backend) Rehearse(link Link, ranks, count int) error {
	memory, err := b.pool.takeHigh(floatBytes * ranks * count)
	if err != nil {
		return b.named(err)
	}
	defer b.give(memory)
	b.queueOn(link, func() error { return link.Gather(b.stream, 0, ranks, memory.address, count) })
	return cmp.Or(b.Drain(), b.Failure())
}

// queueOn has a link put transfers on the stream, after all that is queued.
func (b *Backend) queueOn(link Link, transfer func() error) {
	b.run(func() {
		if b.flush(); b.failure == nil {
			b.unconfirmed, b.failure = link, transfer()
		}
	})
}

// takeFault returns the fault that was recorded, which Sync then does not.
func (b *Backend) takeFault() (err error) {
	err, b.err = b.err, nil
	return b.named(err)
}

// densely borrows memory for the tensors that have gaps, or records a fault.
func (b *Backend) densely(requested []Transfer, borrowed *[]span) []transfer {
	transfers := make([]transfer, len(requested))
	for i, r := range requested {
		v := b.view(r.Tensor)
		if transfers[i] = (transfer{r.Peer, v, v}); v.rows*v.cols == 0 {
			b.fail(errors.New("in Exchange, a tensor is empty"))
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
