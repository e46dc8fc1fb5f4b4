package engine

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/clock"
)

// Few requests reach their limit, so cache is set aside only for the next round. When it runs
// out, the youngest job is paused. The oldest fits by itself, so some job always goes on.

// headroom is the growth that a job must have cache for when it starts, so that it is not paused at once.
const headroom = 256

// space returns the cache that a job needs to grow by so many tokens. It needs mu.
func (s *scheduler) space(j *job, growth int) int {
	return pagesOf(min(len(j.request.Prompt)+j.sent+growth, j.longest, s.window.most(j.decoding)))
}

// reserved needs mu. It counts a page that jobs share for each of them.
func (s *scheduler) reserved() (tokens int) {
	for _, j := range s.running {
		tokens += s.space(j, roundTokens)
	}
	return tokens
}

func (s *scheduler) fitsCache(more int) bool {
	return s.cacheTokens == 0 || s.reserved()+more <= s.cacheTokens
}

// makeRoom pauses a job if the next round might overflow the cache, and reports whether it did.
func (s *scheduler) makeRoom() bool {
	s.mu.Lock()
	var victim *job
	if !s.fitsCache(0) {
		if victim = s.firstStalled(); victim == nil {
			victim = s.running[len(s.running)-1]
		}
	}
	s.mu.Unlock()
	if victim != nil {
		s.pause(victim)
	}
	return victim != nil
}

func (s *scheduler) firstStalled() *job {
	if i := slices.IndexFunc(s.running, s.stalled); i >= 0 {
		return s.running[i]
	}
	return nil
}

func (s *scheduler) pause(j *job) {
	if j.generation.Pause(); j.generation.Done() {
		s.retire(j, j.generation.Err())
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = without(s.running, j)
	if j.ctx.Err() != nil { // and it may have been looked for in the queue already
		s.finish(j, context.Cause(j.ctx))
		return
	}
	s.queue, j.paused, j.decoding = inOrder(s.queue, j), true, false
	s.metrics.Paused++
}

// admit starts the next job, or pauses a stalled one for its sake, and reports whether it did either.
func (s *scheduler) admit() bool {
	next, stalled := s.choose()
	switch {
	case stalled != nil:
		s.pause(stalled)
	case next != nil && next.generation == nil:
		var err error
		if next.generation, err = s.decoder.Start(next.ctx, next.request); err != nil {
			if next.ctx.Err() != nil {
				err = context.Cause(next.ctx)
			}
			s.retire(next, err)
		}
	}
	return next != nil || stalled != nil
}

// choose moves the first job that is ready from the queue to the running ones, if it fits.
// None passes a job that does not, so a large one cannot starve.
func (s *scheduler) choose() (next, stalled *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cacheIsFull = false
	if len(s.running) == s.limits.MaxRunning && s.firstStalled() == nil {
		return nil, nil
	}
	i := slices.IndexFunc(s.queue, func(j *job) bool {
		return j.ctx.Err() == nil && !s.stalled(j) && (!s.reusesPrefixes || !slices.ContainsFunc(s.running, j.awaits))
	})
	if i < 0 {
		return nil, nil
	}
	next = s.queue[i]
	if s.cacheIsFull = !s.fitsCache(s.space(next, headroom)); s.cacheIsFull || len(s.running) == s.limits.MaxRunning {
		return nil, s.firstStalled()
	}
	s.queue, s.running = slices.Delete(s.queue, i, i+1), inOrder(slices.Clone(s.running), next)
	if next.paused = false; next.generation == nil {
		s.metrics.QueueTime.add(clock.Since(next.submitted), 1)
	}
	return next, nil
}
