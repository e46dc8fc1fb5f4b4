package openai

import (
	"context"
	"iter"
	"sync"

	"github.com/eaglet/eaglet/speculative/engine"
)

type generator func(context.Context, engine.Request) iter.Seq2[engine.Delta, error]

// A choice is one of the generations that answer a request.
type choice struct {
	generate generator
	// format is given the deltas of a stream in order, or else their sum. It returns an
	// element of the response's choices.
	format func(engine.Delta) any
	// discard leaves the output's tokens out of the deltas.
	discard bool
}

// An update is a delta of the choice at index, or its error.
type update struct {
	index int
	delta engine.Delta
	err   error
}

// A batch runs the choices of one request side by side.
type batch struct {
	ctx        context.Context
	cancel     context.CancelFunc
	updates    chan update
	loops      sync.WaitGroup
	unfinished int
}

func newBatch(ctx context.Context) *batch {
	b := &batch{updates: make(chan update)}
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b
}

// submit returns once the engine has accepted or refused the choice.
func (b *batch) submit(index int, c choice, request engine.Request) error {
	verdict, accepted := make(chan error, 1), false
	request.Queued = func() {
		accepted = true
		verdict <- nil
	}
	deltas := c.generate(b.ctx, request)
	b.unfinished++
	b.loops.Go(func() {
		for delta, err := range deltas {
			if !accepted {
				verdict <- err
				return
			}
			if c.discard {
				delta.Text, delta.Tokens = "", nil
			}
			select {
			case b.updates <- update{index, delta, err}:
			case <-b.ctx.Done():
				return
			}
		}
	})
	return <-verdict
}

// all yields updates as they come, until every choice has finished or one has an error.
func (b *batch) all(yield func(update) bool) {
	for b.unfinished > 0 {
		var u update
		select {
		case u = <-b.updates:
		case <-b.ctx.Done():
			u.err = b.ctx.Err()
		}
		if u.delta.Summary != nil {
			b.unfinished--
		}
		if !yield(u) || u.err != nil {
			return
		}
	}
}

// close cancels the choices that are unfinished, and waits for their loops.
func (b *batch) close() {
	b.cancel()
	b.loops.Wait()
}
