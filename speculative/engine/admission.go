package engine

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/clock"
)

// Few requests reach their token limit, so cache is reserved only for the next round. When the cache runs
// out, the newest job is paused. Any one job fits by itself, so the oldest always makes progress.

// headroom is the number of output tokens that must fit in the cache for a job to start. It keeps a new job
// from being paused at once.
const headroom = 256

// space returns the tokens of cache that a job needs after it grows by growth tokens. The caller must hold mu.
func (s *scheduler) space(j *job, growth int) int {
	return pagesOf(min(len(j.request.Prompt)+j.sent+growth, j.longest, s.window.most(j.decoding)))
}

// reserved returns the tokens of cache that the running jobs need for the next round. A shared page counts once
// for each job. The caller must hold mu.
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
	if j.ctx.Err() != nil { // cancelled may have searched the queue already, and would not find it
		s.finish(j, context.Cause(j.ctx))
		return
	}
	s.queue, j.paused, j.decoding = inOrder(s.queue, j), true, false
	s.metrics.Paused++
}

// admit starts the next job, or pauses a stalled job to make room for it. It reports whether it did either.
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

// choose moves the first ready job from the queue to the running list, if it fits. Later jobs never overtake
// one that does not fit, so a large job cannot starve.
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
