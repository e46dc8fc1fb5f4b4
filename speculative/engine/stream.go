package engine

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// A run is one request while it is served.
type run struct {
	request speculative.Request
	text    *textStream
	sent    int // tokens
}

// stream generates after prompt. The text continues that of continued, if any.
func (e *Engine) stream(ctx context.Context, prompt, continued []int, req Request) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) {
		r, err := e.newRun(prompt, continued, req)
		if err == nil {
			err = e.serve(ctx, r, yield)
		}
		if err != nil {
			yield(Delta{}, err)
		}
	}
}

func (e *Engine) newRun(prompt, continued []int, req Request) (*run, error) {
	defaults := e.info.Defaults
	request := speculative.Request{
		Prompt: prompt, Sampling: defaults.Sampling, MaxTokens: cmp.Or(req.MaxTokens, defaults.MaxTokens),
		Logprobs: req.Logprobs, TopLogprobs: req.TopLogprobs, NoDraft: req.NoDraft,
	}
	if request.Sampling.Seed = rand.Uint64(); req.Sampling != nil {
		request.Sampling = *req.Sampling
	}
	if !req.IgnoreEnd {
		request.EndTokens = defaults.EndTokens
	}
	text, err := newTextStream(e.tokenizer, continued, req.Stop)
	request.Stop = func(token speculative.Token) bool {
		return !slices.Contains(request.EndTokens, token.ID) && text.add(token.ID)
	}
	return &run{request: request, text: text}, err
}

// serve waits for the engine's turn and runs r. It returns nil once yield has returned false.
func (e *Engine) serve(ctx context.Context, r *run, yield func(Delta, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.lifetime, cancel)()
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return e.unlessClosed(ctx.Err())
	}
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		_ = e.closeActive() // only a caller who left early has one, and that caller hears no more
		<-e.turn
	}()
	for {
		delta, err := e.round(ctx, r)
		if (len(delta.Tokens) > 0 || delta.Text != "") && !yield(delta, nil) {
			return nil
		}
		if err != nil || delta.Summary != nil {
			return e.unlessClosed(err)
		}
	}
}

// unlessClosed replaces the cancellation that Close causes with [ErrClosed].
func (e *Engine) unlessClosed(err error) error {
	if errors.Is(err, context.Canceled) && e.lifetime.Err() != nil {
		return ErrClosed
	}
	return err
}

// round returns what one round adds, which may be something even with an error.
func (e *Engine) round(ctx context.Context, r *run) (delta Delta, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lifetime.Err() != nil {
		return Delta{}, ErrClosed
	}
	if e.active == nil {
		if e.active, err = e.decoder.Start(ctx, r.request); err != nil {
			return Delta{}, err
		}
	}
	g := e.active
	e.decoder.Round(ctx, g)
	delta = Delta{Text: r.text.take(g.Done()), Tokens: slices.Clone(g.Tokens()[r.sent:])}
	r.sent += len(delta.Tokens)
	if g.Done() && g.Err() == nil {
		delta.Summary = &Summary{Prompt: slices.Clone(r.request.Prompt), FinishReason: g.FinishReason(), Stats: g.Stats()}
	}
	return delta, e.diagnosis.explain(ctx, g.Err())
}
