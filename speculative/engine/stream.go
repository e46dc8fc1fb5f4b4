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

var errZeroPrompt = invalid(errors.New("the prompt did not come from an engine"))

// Generate streams an answer to the prompt. The stream behaves like that of [Engine.Chat]. It ignores
// req.Template, since the prompt is already rendered.
//
// It does not copy req.Sampling.Bias, so that many requests can share a large map. Do not change that map until
// their loops have ended.
func (p *Prompt) Generate(ctx context.Context, req Request) iter.Seq2[Delta, error] {
	if p == nil || p.engine == nil {
		return failed(errZeroPrompt)
	}
	e := p.engine
	return func(yield func(Delta, error) bool) {
		j, err := p.newJob(ctx, req)
		if err == nil {
			err = e.serve(ctx, j, req, yield)
		}
		if err != nil {
			yield(Delta{}, e.diagnosis.explain(ctx, err))
		}
	}
}

func (p *Prompt) newJob(ctx context.Context, req Request) (*job, error) {
	e, prompt := p.engine, p.tokens
	defaults := e.info.Defaults
	maxTokens, err := defaults.maxTokens(req.MaxTokens, len(prompt))
	if err != nil {
		return nil, err
	}
	request := speculative.Request{
		Prompt: prompt, Images: p.images, Sampling: defaults.Sampling, MaxTokens: maxTokens, MinTokens: req.MinTokens,
		Logprobs: req.Logprobs, TopLogprobs: req.TopLogprobs, PromptLogprobs: req.PromptLogprobs, CacheKey: req.CacheKey, NoDraft: req.NoDraft,
	}
	if request.Sampling.Seed = rand.Uint64(); req.Sampling != nil {
		request.Sampling = *req.Sampling
	}
	if req.Stop == nil && req.Grammar == nil {
		req.Stop = defaults.Stop
	}
	if !req.IgnoreEnd {
		request.EndTokens = defaults.EndTokens
	}
	if request.Prediction, err = p.prediction.encode(ctx, e, req.Prediction); err != nil {
		return nil, err
	}
	reader, mask, err := p.startAnswer(ctx, req)
	if err != nil {
		return nil, err
	} else if mask != nil {
		request.Mask = guardMask(mask)
	}
	text, err := newTextStream(reader, req.Stop, req.MinTokens)
	request.Stop = func(token speculative.Token) bool {
		return !slices.Contains(request.EndTokens, token.ID) && text.add(token.ID)
	}
	room := e.info.MaxContext - len(prompt)
	j := &job{request: request, longest: len(prompt) + min(cmp.Or(request.MaxTokens, room), room), text: text, news: make(chan struct{}, 1), ended: make(chan struct{})}
	return j, cmp.Or(err, e.scheduler.decoder.Check(request))
}

// serve queues the job and yields its deltas. It returns nil if yield returns false. It returns only after the
// scheduler has finished with the job.
func (e *Engine) serve(ctx context.Context, j *job, req Request, yield func(Delta, error) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s := e.scheduler
	j.ctx, j.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer j.cancel(nil)
	if err := s.submit(j); err != nil {
		return err
	}
	// Use ctx.Err and not the context's cause, which might not match context.Canceled.
	defer context.AfterFunc(ctx, func() { j.cancel(ctx.Err()) })()
	context.AfterFunc(j.ctx, func() { s.cancelled(j) })
	defer func() {
		j.cancel(nil)
		if <-j.ended; req.Ended != nil {
			req.Ended(j.summary())
		}
	}()
	if req.Queued != nil {
		req.Queued()
	}
	for {
		delta, ok, err := s.next(j)
		if !ok {
			return err
		}
		if !delta.yieldInOrder(yield) || delta.Summary != nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.markRead(j)
	}
}
