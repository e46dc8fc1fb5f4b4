package main

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// engines holds one model twice: without the draft, and with it.
type engines [ours]*engine.Engine

func openEngines(ctx context.Context) (e engines, err error) {
	o := &model.Options
	if *useless {
		if o.Verifier != nil || o.Draft == engine.DraftNone {
			return e, errors.New("-useless-draft needs a draft, and replaces -verifier")
		}
		o.Verifier = rejectAll{}
	}
	if o.NoPrefixReuse, o.Limits.MaxRunning = *history == 0, *concurrent; *concurrent == 0 {
		o.Limits.MaxUnread = 1 // so that the reader says whose turn it is
	}
	if e[drafted], err = model.Open(ctx, o.Backend); err != nil {
		return e, err
	}
	e[plain], err = cli.OpenEngine(ctx, model.Name, engine.Options{
		Draft: engine.DraftNone, Quantize: o.Quantize, RoundActivations: o.RoundActivations, CacheType: o.CacheType,
		ExpandPrompts: o.ExpandPrompts, Backend: o.Backend, Hub: o.Hub, MaxContext: e[drafted].Info().MaxContext,
		Limits: o.Limits, NoPrefixReuse: true,
	})
	if err != nil {
		return e, errors.Join(err, e[drafted].Close())
	}
	return e, nil
}

func (e engines) close() error { return errors.Join(e[plain].Close(), e[drafted].Close()) }

// answer runs both engines on a prompt, always giving the next round to the one
// that is behind. Each times its own rounds, and they share every change in the machine's speed.
func (e engines) answer(ctx context.Context, p *prompt) ([]speculative.Stats, error) {
	req := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd}
	var next [ours]func() (engine.Delta, error, bool)
	for i := range e {
		var stop func()
		next[i], stop = iter.Pull2(e[i].Chat(ctx, []chat.Message{{Role: "user", Content: p.text}}, req))
		defer stop()
	}
	var tokens [ours][]int
	var summaries [ours]*engine.Summary
	for summaries[plain] == nil || summaries[drafted] == nil {
		behind := plain
		if summaries[plain] != nil || summaries[drafted] == nil && len(tokens[drafted]) < len(tokens[plain]) {
			behind = drafted
		}
		delta, err, _ := next[behind]()
		if err != nil {
			return nil, err
		}
		for _, token := range delta.Tokens {
			tokens[behind] = append(tokens[behind], token.ID)
		}
		summaries[behind] = delta.Summary
	}
	if !slices.Equal(tokens[plain], tokens[drafted]) {
		return nil, errors.New("the draft changed the answer")
	}
	p.tokens = summaries[plain].Prompt
	return []speculative.Stats{plain: summaries[plain].Stats, drafted: summaries[drafted].Stats}, nil
}

// rejectAll makes any draft useless at its full cost.
type rejectAll struct{}

func (rejectAll) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (rejectAll) Verify(ctx context.Context, _ speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	next, err := target.Pick(ctx, speculative.Root)
	return speculative.Verdict{Next: next}, err
}
