package mpi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/eaglet/eaglet/backend/parallel"
)

// maxMessage is what MPI can count in an int.
const maxMessage = math.MaxInt32

var errLeft = errors.New("this rank has left the MPI job")

// A World is this process's connection to all that were launched with it.
type World struct {
	rank, size, localRank, localSize int

	main         mainThread
	closeTimeout time.Duration

	// aborted ends at Abort, and open at Close too.
	aborted, open       context.Context
	abort, stop         context.CancelFunc
	closing, abandoning sync.Once
	// wake ends a long sleep of the background's.
	wake chan struct{}

	// mutex covers the rest, and every call to MPI. It is never held while waiting.
	mutex sync.Mutex
	traffic
	lent    buffer // what Receive returned last
	polled  bool   // by a wait, since the background last looked
	dozing  bool   // the background is in a long sleep
	noticed bool   // the peers have been sent this rank's last notice
}

var _ parallel.Collective = (*World)(nil)

func newWorld(lib *library, main mainThread, closeTimeout time.Duration) *World {
	w := &World{rank: lib.rank, size: lib.size, main: main, closeTimeout: closeTimeout, wake: make(chan struct{}, 1)}
	w.traffic = traffic{lib: lib, links: make([]link, lib.size), moved: time.Now()}
	w.aborted, w.abort = context.WithCancel(context.Background())
	w.open, w.stop = context.WithCancel(w.aborted)
	go w.progressInBackground()
	return w
}

// Rank implements [parallel.Collective].
func (w *World) Rank() int { return w.rank }

// Size implements [parallel.Collective].
func (w *World) Size() int { return w.size }

// LocalRank is this rank's index among those on its host. Use it to choose a device.
func (w *World) LocalRank() int { return w.localRank }

// LocalSize is the number of ranks on this host.
func (w *World) LocalSize() int { return w.localSize }

func (w *World) check(peer int) error {
	if peer < 0 || peer >= w.size || peer == w.rank {
		return fmt.Errorf("MPI rank %d of %d has no peer %d", w.rank, w.size, peer)
	}
	if w.open.Err() != nil {
		return errLeft
	}
	return nil
}

// Send implements [parallel.Collective]. A message must be shorter than 2 GiB.
func (w *World) Send(to int, message []byte) error {
	if err := w.check(to); err != nil {
		return err
	}
	if len(message) > maxMessage {
		return fmt.Errorf("an MPI message of %d bytes is over the limit of %d", len(message), maxMessage)
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.noticed {
		return errLeft
	}
	if w.send(to, tagMessage, message); w.fault != nil {
		return w.fault
	}
	if w.dozing {
		w.dozing = false
		select {
		case w.wake <- struct{}{}:
		default: // it has not looked since the last
		}
	}
	return nil
}

// Receive implements [parallel.Collective]. It fails once a peer that has left has no more messages.
func (w *World) Receive(ctx context.Context, from int) (message []byte, err error) {
	if err := w.check(from); err != nil {
		return nil, err
	}
	l := &w.links[from]
	err = w.await(ctx, w.open, func() (bool, error) {
		if len(l.arrived) == 0 {
			return false, l.departure(from)
		}
		w.lib.give(w.lent)
		w.lent, l.arrived = l.arrived[0], l.arrived[1:]
		message = w.lent[:len(w.lent):len(w.lent)]
		return true, nil
	})
	return message, err
}

func (l *link) departure(peer int) error {
	switch l.last {
	case tagClosed:
		return fmt.Errorf("MPI rank %d has left", peer)
	case tagAborted:
		return fmt.Errorf("MPI rank %d has given up", peer)
	}
	return nil
}
