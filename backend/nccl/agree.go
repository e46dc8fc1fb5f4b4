package nccl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A step is work that succeeds on all ranks or on none.
type step struct {
	work func() error
	// stop, if set, ends work that waits for a rank which has failed.
	stop func()
	// offer is what rank 0 hands round if its work succeeds.
	offer []byte
}

// A verdict is the first byte of a rank's message. The offer or the error's text follows.
const (
	succeeded byte = iota + 1
	stopped
	failed
	lacksLibrary
)

// A report is another rank's failure.
type report struct {
	text         string
	lacksLibrary bool
}

func (r *report) Error() string { return r.text }

func (r *report) Is(target error) bool { return r.lacksLibrary && target == backend.ErrNoLibrary }

// An agreement is one rank's view of a step.
type agreement struct {
	parallel.Collective
	step
	// verdicts is by rank, and nil for those yet to come.
	verdicts [][]byte
	fault    error // of its own work
}

// agree returns rank 0's offer, or the failure of the lowest rank. Each rank sends one message
// to every other, so the collective stays in step, unless it is aborted for want of one.
func agree(ctx context.Context, c parallel.Collective, s step) ([]byte, error) {
	a := &agreement{Collective: c, step: s, verdicts: make([][]byte, c.Size())}
	done := make(chan struct{})
	go func() {
		defer close(done)
		a.fault = s.work()
	}()
	if err := a.gather(ctx, done); err != nil {
		a.stopWork()
		<-done
		cause := a.cause()
		if a.verdicts[a.Rank()] == nil {
			_ = a.announce(append([]byte{failed}, err.Error()...)) // for those who can still hear
		}
		a.Abort()
		return nil, errors.Join(cause, err)
	}
	return a.verdicts[0][1:], a.cause()
}

// gather takes turns between the work and the peers, since a collective serves one call at a time.
func (a *agreement) gather(ctx context.Context, done <-chan struct{}) error {
	const turn = 2 * time.Millisecond
	for {
		awaited := -1
		for rank := range a.verdicts {
			if a.verdicts[rank] != nil {
				continue
			}
			brief, cancel := context.WithTimeout(ctx, turn)
			err := a.await(brief, rank, done)
			timedOut := brief.Err() != nil && errors.Is(err, brief.Err())
			if cancel(); err != nil && !timedOut {
				return fmt.Errorf("rank %d could not connect to rank %d, since %w", a.Rank(), rank, err)
			}
			if a.verdicts[rank] == nil && (awaited < 0 || awaited == a.Rank()) {
				awaited = rank
			}
		}
		if awaited < 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("NCCL stopped waiting for rank %d (%w)", awaited, ctx.Err())
		}
	}
}

func (a *agreement) await(ctx context.Context, rank int, done <-chan struct{}) error {
	if rank == a.Rank() {
		select {
		case <-done:
			return a.announce(a.ownVerdict())
		case <-ctx.Done():
			return nil
		}
	}
	message, err := a.Receive(ctx, rank)
	if err != nil {
		return err
	}
	if len(message) == 0 || message[0] < succeeded || message[0] > lacksLibrary {
		return errors.New("an unexpected message arrived")
	}
	if a.verdicts[rank] = append([]byte(nil), message...); message[0] != succeeded {
		a.stopWork()
	}
	return nil
}

func (a *agreement) stopWork() {
	if a.stop != nil {
		a.stop()
	}
}

func (a *agreement) ownVerdict() []byte {
	switch {
	case a.fault == nil:
		return append([]byte{succeeded}, a.offer...)
	case errors.Is(a.fault, errAborted):
		return []byte{stopped}
	case errors.Is(a.fault, backend.ErrNoLibrary):
		return append([]byte{lacksLibrary}, a.fault.Error()...)
	}
	return append([]byte{failed}, a.fault.Error()...)
}

func (a *agreement) announce(verdict []byte) (err error) {
	a.verdicts[a.Rank()] = verdict
	for peer := range a.Size() {
		if peer != a.Rank() {
			err = errors.Join(err, a.Send(peer, verdict))
		}
	}
	return err
}

func (a *agreement) cause() error {
	for rank, verdict := range a.verdicts {
		if verdict == nil || verdict[0] < failed {
			continue
		}
		if rank == a.Rank() {
			return fmt.Errorf("on rank %d, %w", rank, a.fault)
		}
		return fmt.Errorf("on rank %d, %w", rank, &report{string(verdict[1:]), verdict[0] == lacksLibrary})
	}
	return nil
}
