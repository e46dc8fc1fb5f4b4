package mpi

import (
	"context"
	"fmt"
	"time"
)

// abortLimit is how long Abort tries to deliver what was sent.
const abortLimit = 500 * time.Millisecond

// Abort implements [parallel.Collective]. It leaves MPI unfinished, so the job fails; see [Exit].
func (w *World) Abort() {
	w.abort()
	w.abandoning.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), abortLimit)
		defer cancel()
		// The lock may be held by a call that is stuck within MPI.
		go func() {
			defer cancel()
			if w.giveNotice(tagAborted) {
				_ = w.await(ctx, ctx, func() (bool, error) { return w.unfinished == 0, nil }) // delivery is only tried
			}
		}()
		<-ctx.Done()
	})
}

// Close implements [parallel.Collective]. MPI's ranks leave together, so it waits for the others to close.
// It fails if one aborts instead, or at [Options.CloseTimeout]. After Abort, it returns nil.
func (w *World) Close() (err error) {
	w.closing.Do(func() {
		if w.aborted.Err() == nil {
			err = w.leave()
		}
		if w.aborted.Err() != nil || err != nil {
			w.Abort()
		}
	})
	return err
}

func (w *World) leave() error {
	w.stop()
	ctx, cancel := context.WithTimeout(w.aborted, w.closeTimeout)
	defer cancel()
	w.giveNotice(tagClosed)
	// MPI_Finalize would wait for ever for a rank that does not come, so each first hears from all.
	missing := 0
	err := w.await(ctx, w.aborted, func() (bool, error) {
		w.dropUnread()
		closed := w.unfinished == 0
		for peer := range w.links {
			if l := &w.links[peer]; l.last == tagAborted {
				return false, l.departure(peer)
			} else if peer != w.rank && (l.last != tagClosed || len(l.sending) > 0) {
				closed, missing = false, peer
			}
		}
		return closed, nil
	})
	if err != nil {
		if ctx.Err() == context.DeadlineExceeded {
			return fmt.Errorf("MPI rank %d has not closed after %v", missing, w.closeTimeout)
		}
		return err
	}
	if err := w.main.run(ctx, w.lib.finish); err != nil {
		return fmt.Errorf("MPI did not finish, since %w", err)
	}
	return nil
}

// giveNotice sends every peer this rank's last message, and reports whether none had been sent before.
func (w *World) giveNotice(tag tag) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.noticed {
		return false
	}
	w.noticed = true
	for peer := range w.size {
		if peer != w.rank {
			w.send(peer, tag, nil)
		}
	}
	return true
}
