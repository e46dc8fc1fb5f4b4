package mpi

import (
	"context"
	"time"
)

const (
	// spinLimit covers the usual lead of one rank over another.
	spinLimit = time.Millisecond
	// After that, a sleep is this fraction of the time since anything moved, so a wait grows by no more.
	sleepDivisor = 32
	longestSleep = 10 * time.Millisecond
	// busySleep is the longest sleep while a transfer is under way. It is also the shortest sleep of the background
	// goroutine, which takes a core from the rank's own work.
	busySleep = time.Millisecond
	// burst is the polls between sleeps while a transfer is under way. Over TCP, each moves only a piece.
	burst = 64
)

// await polls until done, which runs under the lock, says so or fails. It also ends with ctx, and with alive.
func (w *World) await(ctx, alive context.Context, done func() (bool, error)) error {
	for start, polls := time.Now(), 1; alive.Err() == nil; {
		w.mutex.Lock()
		finished, err := done()
		if !finished && err == nil {
			w.pollUpTo(polls)
			if finished, err = done(); !finished && w.fault != nil {
				err = w.fault
			}
		}
		w.polled = true
		quiet := min(time.Since(start), time.Since(w.moved))
		sleep := w.sleepAfter(quiet)
		w.mutex.Unlock()

		switch polls = burst; {
		case finished || err != nil:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case quiet < spinLimit:
			polls = 1
		case sleep <= busySleep:
			sleepBriefly(sleep)
		default:
			select {
			case <-time.After(sleep):
			case <-ctx.Done():
			case <-alive.Done():
			}
		}
	}
	return errLeft
}

func (t *traffic) pollUpTo(polls int) {
	for t.poll(); polls > 1 && t.unfinished > 0; polls-- {
		t.poll()
	}
}

func (t *traffic) sleepAfter(quiet time.Duration) time.Duration {
	if t.unfinished > 0 {
		return min(quiet/sleepDivisor, busySleep)
	}
	return min(quiet/sleepDivisor, longestSleep)
}

// progressInBackground polls while the rank does other work, since MPI moves nothing between calls.
// It never stops for lack of transfers, as a send that has finished may still lie in MPI's own queue.
func (w *World) progressInBackground() {
	timer := time.NewTimer(busySleep)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-w.wake:
		case <-w.open.Done():
			return
		}
		sleep := busySleep
		if w.mutex.TryLock() {
			if !w.polled && !w.noticed {
				w.pollUpTo(burst)
			}
			sleep = max(sleep, w.sleepAfter(time.Since(w.moved)))
			w.polled, w.dozing = false, sleep > busySleep
			w.mutex.Unlock()
		}
		timer.Reset(sleep)
	}
}
