package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/speculative"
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
	return madeup.WithCheckpoint(r.checked, nil, func(dir string) error { return work(dir, prompt) })
}

// compareOutputs demands the same tokens and log-probabilities with and without graphs and a draft.
func (r *report) compareOutputs(ctx context.Context, dir string, prompt []int) error {
	want, err := r.decode(ctx, r.card.withGraphs(false).rig, dir, prompt, drafter{})
	if err != nil {
		return err
	}
	var faults []error
	for _, way := range []struct {
		graphs  bool
		drafter drafter
	}{{false, smallModel}, {true, drafter{}}, {true, smallModel}, {true, randomDFlash2}} {
		got, err := r.decode(ctx, r.card.withGraphs(way.graphs).rig, dir, prompt, way.drafter)
		faults = append(faults, r.compareBits(fmt.Sprintf("graphs %t, %s", way.graphs, cmp.Or(way.drafter.name, "no draft")), want, got, err))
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

func (r *report) decode(ctx context.Context, use rig, dir string, prompt []int, d drafter) (output, error) {
	requests := []speculative.Request{
		{Prompt: prompt, MaxTokens: r.checkedOutput, Logprobs: true},
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: speculative.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.9, Seed: 3}, Logprobs: true},
		// These logits stay on the card. At this heat, a random draft that shares the noise is often right.
		{Prompt: prompt[:5], MaxTokens: r.checkedOutput, Sampling: speculative.Sampling{Temperature: 4, TopP: 0.9, Seed: 3}},
	}
	o, chunk := output{drafted: d.tokens > 0}, 0
	if o.drafted {
		chunk = 23 // which must change no bit either
	}
	err := use(nil, func(b backend.Backend) error {
		model, err := target.Open(ctx, dir, target.Options{Backend: b})
		if err != nil {
			return err
		}
		err = d.withDecoder(ctx, drafting{b, model, r.checked, dir}, chunk, func(decoder *speculative.Decoder) error { return o.decode(ctx, decoder, requests) })
		return errors.Join(err, model.Close())
	})
	return o, err
}

func (o *output) decode(ctx context.Context, decoder *speculative.Decoder, requests []speculative.Request) error {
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
