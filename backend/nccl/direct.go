package nccl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/stage"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A direct leaves the host's messages to the collective that it wraps.
type direct struct {
	parallel.Collective
	backend      *gpu.Backend
	communicator *communicator
	closed       bool
}

var (
	_ parallel.Direct = (*direct)(nil)
	_ stage.Gatherer  = (*direct)(nil)
)

func (d *direct) Join(peers stage.Peers) {
	d.communicator.stage.Store(d.backend.Join(d.communicator, peers))
}

func (d *direct) AllGather(all backend.Tensor) error {
	return d.communicator.stage.Load().AllGather(all)
}

func (d *direct) Settle(idle bool) (bool, error) {
	return d.communicator.stage.Load().Settle(idle)
}

func (d *direct) Exchange(sends, receives []parallel.Transfer) error {
	if d.closed {
		return errClosed
	}
	if err := d.communicator.Err(); err != nil {
		return err
	}
	transfers := make([]gpu.Transfer, 0, len(sends)+len(receives))
	for _, t := range slices.Concat(sends, receives) {
		if t.Peer < 0 || t.Peer >= d.Size() || t.Peer == d.Rank() {
			return fmt.Errorf("rank %d of %d has no peer %d", d.Rank(), d.Size(), t.Peer)
		}
		transfers = append(transfers, gpu.Transfer(t))
	}
	return d.backend.Exchange(d.communicator, transfers[:len(sends)], transfers[len(sends):])
}

func (d *direct) Abort() {
	d.communicator.abort()
	d.Collective.Abort()
}

func (d *direct) Close() error {
	if d.closed {
		return nil
	}
	d.closed = true
	var undelivered error
	if d.communicator.Err() == nil {
		if undelivered = d.backend.Drain(); undelivered != nil {
			d.communicator.abort()
		}
	}
	return errors.Join(undelivered, d.communicator.close(context.Background()), d.Collective.Close())
}
