// Package nccl moves tensors straight between the cards of CUDA or HIP backends, through NVIDIA's
// NCCL or AMD's RCCL. It needs no cgo: it binds the library at run time, on Linux.
//
// The library only sends, receives and gathers, so it never decides the order of a sum. Results have the
// same bits as when tensors pass through the host. It needs version 2.18 or later.
//
// The library's buffers come out of the memory that the backends have not claimed. [Connect] tries out some
// transfers, so that a lack of room shows there. Lower backend.GPUOptions.MemoryFraction if it does.
//
// The exchanges within a pipeline stage are part of its graphs. Transfers between stages stay outside graphs, as
// do sums of 2 MB or more on over two ranks. An error of the library during a capture fails the whole group;
// backend.GPUOptions.NoGraphs avoids captures. A rank that waits for a stalled one is freed by aborting its
// communicator, after which its backend must be closed.
package nccl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/dynlib"
	"github.com/eaglet/eaglet/internal/fault"
)

// Options configures [Connect].
type Options struct {
	// Library is the path of the library. By default it is libnccl.so.2 for CUDA and librccl.so.1 for HIP.
	Library string

	_ [0]func() // no ==, so that fields of any type can be added
}

// Connect takes this process's ranks, each on a card of its own, and returns them with a
// [parallel.Direct] around each collective. Every process must call it, with no messages under way.
// Closing the new collective closes the old one, and must come before the backend's Close.
//
// If any rank fails, all do, with its cause, and the ranks given are still the caller's to close. After
// a missing library, which is backend.ErrNoLibrary on every rank, they can go on as they were.
// If ctx ends or a message is lost before the ranks have agreed, their collectives are aborted.
func Connect(ctx context.Context, opts Options, ranks ...parallel.Rank) ([]parallel.Rank, error) {
	if err := checkRanks(ranks); err != nil {
		return nil, err
	}
	restoreSignals := dynlib.SaveSignals() // a network plug-in may load UCX, at any step
	defer restoreSignals()
	joined, faults := make([]*direct, len(ranks)), make([]error, len(ranks))
	var group sync.WaitGroup
	for i, rank := range ranks {
		joined[i] = &direct{Collective: rank.Collective, communicator: newCommunicator(rank.Collective.Rank(), rank.Collective.Size())}
		joined[i].backend, _ = rank.Backend.(*gpu.Backend)
		group.Go(func() { faults[i] = joined[i].connect(ctx, opts, restoreSignals) })
	}
	group.Wait()
	if err := firstCause(faults); err != nil {
		for i, d := range joined {
			d.communicator.abort()
			group.Go(func() { faults[i] = d.communicator.close(ctx) })
		}
		group.Wait()
		return nil, errors.Join(err, errors.Join(faults...))
	}
	connected := slices.Clone(ranks)
	for i := range connected {
		connected[i].Collective = joined[i]
	}
	return connected, nil
}

func checkRanks(ranks []parallel.Rank) error {
	if len(ranks) == 0 {
		return errors.New("there are no ranks to connect")
	}
	taken := make(map[int]bool)
	for _, r := range ranks {
		switch {
		case r.Collective == nil:
			return errors.New("a rank has no collective")
		case taken[r.Collective.Rank()] || r.Collective.Size() != ranks[0].Collective.Size():
			return errors.New("the ranks are not distinct members of one collective")
		}
		taken[r.Collective.Rank()] = true
	}
	return nil
}

// firstCause prefers a rank's own error to another's report of it, which has only its text.
func firstCause(faults []error) error {
	for _, err := range faults {
		if _, reported := errors.AsType[*report](err); err != nil && !reported {
			return err
		}
	}
	return cmp.Or(faults...)
}

// connect takes three steps, and no rank starts one before all have finished the last.
func (d *direct) connect(ctx context.Context, opts Options, restoreSignals func()) error {
	var id driver.UniqueID
	loading := d.load(opts, &id)
	restoreSignals() // before a wait that may be long
	fromFirst, err := agree(ctx, d.Collective, step{work: func() error { return loading }, offer: id.Bytes[:]})
	if err != nil {
		return err
	}
	if copy(id.Bytes[:], fromFirst) != len(id.Bytes) {
		return errors.New("rank 0 sent no NCCL id")
	}
	join := func() error { return d.communicator.join(d.backend, id) }
	for _, work := range []func() error{join, d.handshake} {
		if _, err := agree(ctx, d.Collective, step{work: work, stop: d.communicator.abort}); err != nil {
			return err
		}
	}
	return nil
}

// load binds the library, and on rank 0 makes the id.
func (d *direct) load(opts Options, id *driver.UniqueID) error {
	if d.backend == nil {
		return fault.Errorf(errors.ErrUnsupported, "NCCL cannot connect a backend that is not from package cuda or hip")
	}
	if err := d.backend.Failure(); err != nil {
		return err
	}
	libraries := d.backend.LinkLibraries()
	if opts.Library != "" {
		libraries = []string{opts.Library}
	}
	return d.backend.OnCard(func() (err error) {
		if d.communicator.library, err = driver.OpenNCCL(libraries); err == nil && d.Rank() == 0 {
			*id, err = d.communicator.library.NewID()
		}
		return err
	})
}

// handshake swaps a value with every peer, and gathers. The library connects ranks at their first transfer
// of each kind, which takes memory and has each wait for the others; a pass must do neither.
func (d *direct) handshake() error {
	b := d.backend
	values := b.Alloc(d.Size(), 1)
	defer b.Free(values)
	if values.Buffer == nil {
		return b.Sync(context.Background())
	}
	var sends, receives []parallel.Transfer
	for peer := range d.Size() {
		if peer != d.Rank() {
			sends = append(sends, parallel.Transfer{Peer: peer, Tensor: values.Slice(d.Rank(), d.Rank()+1)})
			receives = append(receives, parallel.Transfer{Peer: peer, Tensor: values.Slice(peer, peer+1)})
		}
	}
	if err := cmp.Or(d.Exchange(sends, receives), b.Drain()); err != nil || d.Size() == 1 {
		return err
	}
	// The library chooses its algorithm by the size.
	for _, count := range []int{1, 1 << 12, 1 << 15, 1 << 18} {
		if err := b.Rehearse(d.communicator, d.Size(), count); err != nil {
			return err
		}
	}
	return nil
}
