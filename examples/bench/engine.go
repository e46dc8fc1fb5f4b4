package main

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func openEngine(ctx context.Context) (*engine.Engine, error) {
	if *useless {
		if model.Options.Verifier != nil || model.Options.Draft == engine.DraftNone {
			return nil, errors.New("-useless-draft needs a draft, and replaces -verifier")
		}
		model.Options.Verifier = rejectAll{}
	}
	return model.Open(ctx)
}

// rejectAll makes any draft useless at its full cost.
type rejectAll struct{}

func (rejectAll) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (rejectAll) Verify(ctx context.Context, _ speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	next, err := target.Pick(ctx, speculative.Root)
	return speculative.Verdict{Next: next}, err
}

func engineContenders(e *engine.Engine) []contender {
	with := func(noDraft bool) func(context.Context, *prompt) (answer, error) {
		req := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd, NoDraft: noDraft}
		return func(ctx context.Context, p *prompt) (a answer, _ error) {
			for delta, err := range e.Chat(ctx, []chat.Message{{Role: "user", Content: p.text}}, req) {
				if err != nil {
					return answer{}, err
				}
				for _, token := range delta.Tokens {
					a.tokens = append(a.tokens, token.ID)
				}
				if delta.Summary != nil {
					p.tokens, a.stats = delta.Summary.Prompt, delta.Summary.Stats
				}
			}
			return a, nil
		}
	}
	return []contender{plain: {"plain", with(true)}, drafted: {"speculative", with(false)}}
}
