package engine

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// stream generates after prompt, for each loop over it. newReader may return nil for an engine without text.
func (e *Engine) stream(ctx context.Context, prompt []int, newReader func() tokenReader, req Request) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) {
		j, err := e.newJob(prompt, newReader(), req)
		if err == nil {
			err = e.serve(ctx, j, req.Queued, yield)
		}
		if err != nil {
			yield(Delta{}, e.diagnosis.explain(ctx, err))
		}
	}
}

func (e *Engine) newJob(prompt []int, reader tokenReader, req Request) (*job, error) {
	defaults := e.info.Defaults
	request := speculative.Request{
		Prompt: prompt, Sampling: defaults.Sampling, MaxTokens: cmp.Or(req.MaxTokens, defaults.MaxTokens),
		Logprobs: req.Logprobs, TopLogprobs: req.TopLogprobs, PromptLogprobs: req.PromptLogprobs, CacheKey: req.CacheKey, NoDraft: req.NoDraft,
	}
	if request.Sampling.Seed = rand.Uint64(); req.Sampling != nil {
		request.Sampling = *req.Sampling
		request.Sampling.Bias = maps.Clone(request.Sampling.Bias)
	}
	if !req.IgnoreEnd {
		request.EndTokens = defaults.EndTokens
	}
	if req.Mask != nil {
		request.Mask = &guardedMask{mask: req.Mask}
	}
	text, err := newTextStream(reader, req.Stop)
	request.Stop = func(token speculative.Token) bool {
		return !slices.Contains(request.EndTokens, token.ID) && text.add(token.ID)
	}
	room := e.info.MaxContext - len(prompt)
	j := &job{request: request, longest: len(prompt) + min(cmp.Or(request.MaxTokens, room), room), text: text, news: make(chan struct{}, 1), ended: make(chan struct{})}
	return j, cmp.Or(err, e.scheduler.decoder.Check(request))
}

// serve returns nil once yield has returned false. However it returns, the engine is done with the job.
func (e *Engine) serve(ctx context.Context, j *job, queued func(), yield func(Delta, error) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s := e.scheduler
	j.ctx, j.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer j.cancel(nil)
	if err := s.submit(j); err != nil {
		return err
	}
	// The caller's own cause need not say that it is a cancellation.
	defer context.AfterFunc(ctx, func() { j.cancel(ctx.Err()) })()
	context.AfterFunc(j.ctx, func() { s.cancelled(j) })
	defer func() {
		j.cancel(nil)
		<-j.ended
	}()
	if queued != nil {
		queued()
	}
	for {
		delta, ok, err := s.next(j)
		if !ok {
			return err
		}
		if !yield(delta, nil) || delta.Summary != nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.markRead(j)
	}
}
