package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/kimi"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// checkModel runs a small random checkpoint from end to end.
func (r *report) checkModel(ctx context.Context) error {
	return r.withCheckpoint(func(dir string, prompt []int) error {
		return errors.Join(r.compareLogits(ctx, dir, prompt, r.card.rig, processor.rig, "the CPU's"), r.compareOutputs(ctx, dir, prompt))
	})
}

func (r *report) withCheckpoint(work func(dir string, prompt []int) error) error {
	prompt := make([]int, r.checkedPrompt)
	for i := range prompt {
		prompt[i] = (7*i*i + 3*i) % r.checked.Vocabulary
	}
	return kimi.WithCheckpoint(r.checked, nil, func(dir string) error { return work(dir, prompt) })
}

// compareOutputs demands the same tokens and log-probabilities with and without graphs and a draft.
func (r *report) compareOutputs(ctx context.Context, dir string, prompt []int) error {
	want, err := r.decode(ctx, r.card.withGraphs(false).rig, dir, prompt, false)
	if err != nil {
		return err
	}
	var faults []error
	for _, way := range []struct{ graphs, drafted bool }{{false, true}, {true, false}, {true, true}} {
		got, err := r.decode(ctx, r.card.withGraphs(way.graphs).rig, dir, prompt, way.drafted)
		faults = append(faults, r.compareBits(fmt.Sprintf("graphs %t, draft %t", way.graphs, way.drafted), want, got, err))
	}
	return errors.Join(faults...)
}

// An output has the tokens of several requests, one after another.
type output struct {
	tokens  []speculative.Token
	stats   speculative.Stats
	drafted bool
}

// compareBits takes the results of decode.
func (r *report) compareBits(name string, want, got output, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case !slices.EqualFunc(got.tokens, want.tokens, func(a, b speculative.Token) bool { return a.ID == b.ID && a.Logprob == b.Logprob }):
		return fmt.Errorf("%s: the output has other bits", name)
	case got.drafted && got.stats.Accepted == 0:
		return fmt.Errorf("%s: none of %d proposals was accepted", name, got.stats.Drafted)
	}
	r.printf("%s: the same bits in %d tokens; %d of %d proposals accepted\n", name, len(got.tokens), got.stats.Accepted, got.stats.Drafted)
	return nil
}

func (r *report) decode(ctx context.Context, use rig, dir string, prompt []int, drafted bool) (output, error) {
	sampling := speculative.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.9, Seed: 3}
	requests := []speculative.Request{
		{Prompt: prompt, MaxTokens: r.checkedOutput, Logprobs: true},
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: sampling, Logprobs: true},
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: sampling}, // whose logits stay on the card
	}
	o := output{drafted: drafted}
	err := use(nil, func(b backend.Backend) error { return o.decodeOn(ctx, b, dir, requests) })
	return o, err
}

// decodeOn drafts with the model at 4 bits, which is often right and often not.
func (o *output) decodeOn(ctx context.Context, b backend.Backend, dir string, requests []speculative.Request) (err error) {
	model, err := target.Open(ctx, dir, target.Options{Backend: b})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	var opts speculative.Options
	if o.drafted {
		var small *target.Model
		if small, err = target.Open(ctx, dir, target.Options{Backend: b, Quantize: quant.MXFP4, AsDraft: true}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, small.Close()) }()
		opts.DraftTokens, opts.PrefillChunk = 3, 23
		if opts.Draft, err = draft.NewModel(small, draft.ModelOptions{}); err != nil {
			return err
		}
	}
	decoder, err := speculative.NewDecoder(model, opts)
	if err != nil {
		return err
	}
	for _, request := range requests {
		g, err := decoder.Start(ctx, request)
		if err != nil {
			return err
		}
		for !g.Done() {
			decoder.Round(ctx, g)
		}
		o.tokens = append(o.tokens, g.Tokens()...)
		o.stats.Add(g.Stats())
		if err := errors.Join(g.Err(), g.Close()); err != nil {
			return err
		}
	}
	return nil
}
