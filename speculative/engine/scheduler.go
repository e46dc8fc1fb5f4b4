package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
)

// A scheduler batches jobs into rounds. Its goroutine runs only while some job is ready. It counts tokens, and
// never touches tensors.
type scheduler struct {
	decoder        *speculative.Decoder
	limits         Limits
	cacheTokens    int // 0 without a limit
	window         window
	reusesPrefixes bool
	logger         *slog.Logger
	// device is held for each step. After Open it is the backend's lock, since other engines may share that.
	device sync.Locker
	// drained is closed once requests are refused and none is left.
	drained chan struct{}

	mu sync.Mutex // is never held while a model runs
	// Both lists are in the order of submission. Only the scheduler's goroutine changes running.
	queue, running, inRound []*job
	endRound                context.CancelFunc
	submissions             int
	cacheIsFull             bool
	working, woken          bool
	refusal                 error
	metrics                 Metrics
}

func (s *scheduler) work() {
	for s.step() || s.keepWorking() {
	}
}

// step reports whether it ran a round.
func (s *scheduler) step() (ran bool) {
	s.device.Lock()
	defer s.device.Unlock()
	defer recoverAs("the target", s.fail)

	for _, j := range s.running {
		if j.ctx.Err() != nil {
			s.retire(j, context.Cause(j.ctx))
		}
	}
	for s.makeRoom() || s.admit() {
	}
	ctx, jobs := s.beginRound()
	if len(jobs) > 0 {
		s.round(ctx, jobs)
	}
	return len(jobs) > 0
}

func (s *scheduler) round(ctx context.Context, jobs []*job) {
	generations := make([]*speculative.Generation, len(jobs))
	for i, j := range jobs {
		generations[i] = j.generation
	}
	start := clock.Now()
	s.decoder.Round(ctx, generations...)
	s.mu.Lock()
	s.metrics.countRound(jobs, clock.Since(start))
	s.mu.Unlock()
	for _, j := range jobs {
		s.report(j)
	}
}

// keepWorking reports whether the scheduler was woken since the last call. If not, its goroutine must end.
func (s *scheduler) keepWorking() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.working, s.woken = s.woken, false
	if !s.working && s.refusal != nil && len(s.queue)+len(s.running) == 0 {
		select {
		case <-s.drained:
		default:
			close(s.drained)
		}
	}
	return s.working
}

// beginRound returns the jobs that are ready, and a context that ends once they are all cancelled. It leaves
// out jobs that are already cancelled, since nothing would end the context for them.
func (s *scheduler) beginRound() (ctx context.Context, jobs []*job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inRound = slices.DeleteFunc(slices.Clone(s.running), func(j *job) bool { return s.stalled(j) || j.ctx.Err() != nil })
	ctx, s.endRound = context.WithCancel(context.Background())
	return ctx, s.inRound
}

// report hands the round's output to the job's reader, and retires the job if it is done.
func (s *scheduler) report(j *job) {
	if delta, ok := j.takeDelta(); ok {
		s.mu.Lock()
		s.metrics.countOutput(j, len(delta.Tokens), clock.Now())
		j.unread, j.sent, j.decoding = append(j.unread, delta), j.sent+len(delta.Tokens), true
		s.mu.Unlock()
	}
	if g := j.generation; g.Done() {
		err := g.Err()
		if errors.Is(err, context.Canceled) {
			err = cmp.Or(context.Cause(j.ctx), err)
		}
		s.retire(j, err)
	} else {
		select {
		case j.news <- struct{}{}:
		default: // the reader has not yet taken the last signal
		}
	}
}

// retire ends a running job.
func (s *scheduler) retire(j *job, err error) {
	if j.generation != nil {
		func() {
			defer recoverAs("the target", s.fail)
			if closing := j.generation.Close(); closing != nil {
				err = errors.Join(err, closing)
			}
		}()
	}
	if breaksEngine(err) {
		s.fail(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = without(s.running, j)
	s.finish(j, err)
}

func breaksEngine(err error) bool {
	_, fromDriver := errors.AsType[*backend.DriverError](err)
	return fromDriver || errors.Is(err, backend.ErrFault) || errors.Is(err, safetensors.ErrTruncated) || errors.Is(err, parallel.ErrRankFailed)
}

// finish records the end of a job that is in neither list. The caller must hold mu.
func (s *scheduler) finish(j *job, err error) {
	j.err = err
	s.metrics.countEnd(j, err, clock.Now())
	close(j.ended)
}

// fail breaks the engine, after a fault that every later request would meet too.
func (s *scheduler) fail(err error) {
	s.logger.Error("the engine has failed", "cause", err)
	s.abort(err)
}

// without returns a copy of jobs that lacks j. It copies so that a loop over jobs can continue.
func without(jobs []*job, j *job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(other *job) bool { return other == j })
}

func inOrder(jobs []*job, j *job) []*job {
	at, _ := slices.BinarySearchFunc(jobs, j, func(a, b *job) int { return a.order - b.order })
	return slices.Insert(jobs, at, j)
}
