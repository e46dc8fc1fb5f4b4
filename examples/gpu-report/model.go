package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// checkModel runs a small random checkpoint from end to end.
func (r *report) checkModel(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "gpu-report-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := writeCheckpoint(dir, r.checked); err != nil {
		return err
	}
	prompt := make([]int, r.checkedPrompt)
	for i := range prompt {
		prompt[i] = (7*i*i + 3*i) % r.checked.Vocabulary
	}
	return errors.Join(r.compareLogits(ctx, dir, prompt), r.compareOutputs(ctx, dir, prompt))
}

// compareOutputs demands the same tokens and log-probabilities with and without graphs and a draft.
func (r *report) compareOutputs(ctx context.Context, dir string, prompt []int) error {
	sampling := speculative.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.9, Seed: 3}
	requests := []speculative.Request{
		{Prompt: prompt, MaxTokens: r.checkedOutput, Logprobs: true},
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: sampling, Logprobs: true},
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: sampling}, // whose logits stay on the card
	}
	var want []speculative.Token
	var faults []error
	for _, way := range []struct{ graphs, drafted bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		faults = append(faults, r.card.withGraphs(way.graphs).use(func(b backend.Backend) error {
			name := fmt.Sprintf("graphs %t, draft %t", way.graphs, way.drafted)
			got, stats, err := decode(ctx, b, dir, way.drafted, requests)
			if want == nil {
				want = got
			}
			switch {
			case err != nil:
				return fmt.Errorf("%s: %w", name, err)
			case !slices.EqualFunc(got, want, func(a, b speculative.Token) bool { return a.ID == b.ID && a.Logprob == b.Logprob }):
				return fmt.Errorf("%s: the output has other bits", name)
			case way.drafted && stats.Accepted == 0:
				return fmt.Errorf("%s: none of %d proposals was accepted", name, stats.Drafted)
			}
			r.printf("%s: the same bits in %d tokens; %d of %d proposals accepted\n", name, len(got), stats.Accepted, stats.Drafted)
			return nil
		}))
	}
	return errors.Join(faults...)
}

// decode returns the outputs one after another. The draft is the model at 4 bits, which is often right and often not.
func decode(ctx context.Context, b backend.Backend, dir string, drafted bool, requests []speculative.Request) (tokens []speculative.Token, stats speculative.Stats, err error) {
	model, err := target.Open(ctx, dir, target.Options{Backend: b})
	if err != nil {
		return nil, stats, err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	var opts speculative.Options
	if drafted {
		var small *target.Model
		if small, err = target.Open(ctx, dir, target.Options{Backend: b, Quantize: quant.MXFP4}); err != nil {
			return nil, stats, err
		}
		defer func() { err = errors.Join(err, small.Close()) }()
		opts.DraftTokens, opts.PrefillChunk = 3, 23
		if opts.Draft, err = draft.NewModel(small, draft.ModelOptions{}); err != nil {
			return nil, stats, err
		}
	}
	decoder, err := speculative.NewDecoder(model, opts)
	if err != nil {
		return nil, stats, err
	}
	for _, request := range requests {
		g, err := decoder.Start(ctx, request)
		if err != nil {
			return nil, stats, err
		}
		for !g.Done() {
			decoder.Round(ctx, g)
		}
		tokens = append(tokens, g.Tokens()...)
		stats.Add(g.Stats())
		if err := errors.Join(g.Err(), g.Close()); err != nil {
			return nil, stats, err
		}
	}
	return tokens, stats, nil
}
