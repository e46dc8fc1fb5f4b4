package serving

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// Usage counts the tokens of all a job's choices. A prompt counts once, however many choices it has.
type Usage struct {
	// Reasoning is a part of Output, as Stats.Reused is of Prompt.
	Prompt, Output, Reasoning int
	Stats                     speculative.Stats
}

// An update is a delta of the choice at index, or its error. An idle update only says that time has passed.
type update struct {
	index int
	delta engine.Delta
	err   error
	idle  bool
}

// A batch runs the choices of one job side by side.
type batch struct {
	job        *Job
	ctx        context.Context
	cancel     context.CancelFunc
	updates    chan update
	loops      sync.WaitGroup
	unfinished int

	outputTokens int
	begun        bool
	firstToken   clock.Instant

	mu    sync.Mutex // guards ended while loops run
	ended Usage
}

// start returns once the engine has accepted every choice, or refused one.
func (j *Job) start() (*batch, error) {
	r := j.request
	b := &batch{job: j, updates: make(chan update)}
	b.ctx, b.cancel = context.WithCancel(r.Context())
	for i := range j.Choices {
		if err := b.submit(i); err != nil {
			b.close()
			return nil, r.server.Refusal(err, j.Fields.Prompt)
		}
	}
	r.record.batch = b
	return b, nil
}

func (b *batch) submit(index int) error {
	c, request := b.job.Choices[index], b.job.choice(index%b.job.N)
	verdict, accepted := make(chan error, 1), false
	request.Queued = func() {
		accepted = true
		verdict <- nil
	}
	request.Ended = func(s engine.Summary) { b.tally(index, s) }
	deltas := c.Generate(b.ctx, request)
	b.unfinished++
	b.loops.Go(func() {
		for delta, err := range deltas {
			if !accepted {
				verdict <- err
				return
			}
			if c.Discard {
				delta.Text, delta.Tokens = "", nil
			}
			select {
			case b.updates <- update{index: index, delta: delta, err: err}:
			case <-b.ctx.Done():
				return
			}
		}
	})
	return <-verdict
}

// all yields updates as they come, and an idle one for each tick, until every choice has finished
// or one has an error.
func (b *batch) all(ticks <-chan time.Time) iter.Seq[update] {
	return func(yield func(update) bool) {
		for b.unfinished > 0 {
			var u update
			select {
			case u = <-b.updates:
			case <-ticks:
				u.idle = true
			case <-b.ctx.Done():
				u.err = b.ctx.Err()
			}
			if u.err != nil {
				u.err = b.job.request.server.failure(u.err)
			} else if !u.idle && !b.begun {
				b.begun, b.firstToken = true, clock.Now()
			}
			if b.outputTokens += len(u.delta.Tokens); u.delta.Summary != nil {
				b.unfinished--
			}
			if !yield(u) || u.err != nil {
				return
			}
		}
	}
}

// first returns the first update, or an idle one if none comes in time.
func (b *batch) first(patience time.Duration) (first update) {
	for first = range b.all(time.After(patience)) {
		break
	}
	return first
}

// close cancels the choices that are unfinished, and waits for their loops.
func (b *batch) close() {
	b.cancel()
	b.loops.Wait()
}

// tally counts a choice that has ended, in whatever way. A prompt counts with the first of its choices.
func (b *batch) tally(index int, s engine.Summary) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if index%b.job.N == 0 {
		b.ended.Prompt += len(s.Prompt)
	} else {
		s.Stats.Reused = 0
	}
	b.ended.Reasoning += s.ReasoningTokens
	b.ended.Stats.Add(s.Stats)
}

// usage closes the batch, and counts what it has done.
func (b *batch) usage() Usage {
	b.close()
	usage := b.ended
	usage.Output = b.outputTokens
	return usage
}
