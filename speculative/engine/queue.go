package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/clock"
)

// This file has the scheduler's methods that run on the callers' goroutines.

func (s *scheduler) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal
}

// submit queues a job, or refuses it.
func (s *scheduler) submit(j *job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal != nil {
		return s.refusal
	}
	// A burst can arrive before the next round admits it, so free places in the batch count as room too,
	// unless the cache is full.
	room := s.limits.MaxQueued
	if !s.cacheIsFull {
		room += s.limits.MaxRunning - len(s.running)
	}
	if s.waiting() >= room {
		s.metrics.Refused++
		return fmt.Errorf("%w, with %d requests waiting", ErrQueueFull, s.limits.MaxQueued)
	}
	s.submissions++
	j.order, j.submitted = s.submissions, clock.Now()
	s.queue = append(s.queue, j)
	s.wake()
	return nil
}

// waiting counts the queued jobs. It leaves out stalled jobs, so that slow readers cannot fill the queue.
func (s *scheduler) waiting() (count int) {
	for _, j := range s.queue {
		if !s.stalled(j) {
			count++
		}
	}
	return count
}

// stalled reports whether the job is waiting for its reader. A paused job waits until half its deltas are read.
// Otherwise a slow reader would cause its text to be recomputed for every token.
func (s *scheduler) stalled(j *job) bool {
	return s.refusal == nil && (len(j.unread) >= s.limits.MaxUnread || j.paused && len(j.unread) > s.limits.MaxUnread/2)
}

// next waits for the job's next delta, which counts as unread until markRead. If ok is false, the job has ended
// with err.
func (s *scheduler) next(j *job) (delta Delta, ok bool, err error) {
	for ended := false; ; {
		s.mu.Lock()
		if ok, err = len(j.unread) > 0, j.err; ok {
			delta = j.unread[0]
		}
		s.mu.Unlock()
		if ok || ended {
			return delta, ok, err
		}
		select {
		case <-j.news:
		case <-j.ended:
			ended = true
		}
	}
}

func (s *scheduler) markRead(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stalled(j) {
		s.wake()
	}
	j.unread = slices.Delete(j.unread, 0, 1)
}

// cancelled ends a job at once if it is queued, and otherwise has the scheduler do so.
func (s *scheduler) cancelled(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.queue, j); i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
		s.finish(j, context.Cause(j.ctx))
	} else if !slices.Contains(s.running, j) {
		return
	}
	if s.endRound != nil && !slices.ContainsFunc(s.inRound, func(j *job) bool { return j.ctx.Err() == nil }) {
		s.endRound()
	}
	s.wake()
}

func (s *scheduler) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = cmp.Or(s.refusal, ErrClosed)
	s.wake()
}

// abort ends every job with the cause.
func (s *scheduler) abort(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = cmp.Or(s.refusal, cause)
	for _, j := range slices.Concat(s.queue, s.running) {
		j.cancel(cause)
	}
}

// wake starts the scheduler's goroutine, or makes it take another step. The caller must hold mu.
func (s *scheduler) wake() {
	if s.woken = true; !s.working {
		s.working = true
		go s.work()
	}
}
