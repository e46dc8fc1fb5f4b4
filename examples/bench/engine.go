package main

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// engines holds one model twice: without the draft, and with it.
type engines [ours]*engine.Engine

func openEngines(ctx context.Context, b backend.Backend) (e engines, err error) {
	o := &model.Options
	if *useless {
		o.Verifier = rejectAll{}
	}
	if o.NoPrefixReuse, o.Limits.MaxRunning = *history == 0, *concurrent; *concurrent == 0 {
		o.Limits.MaxUnread = 1 // so that the reader says whose turn it is
	}
	if e[drafted], err = model.Open(ctx, b); err != nil {
		return e, err
	}
	e[plain], err = cli.OpenEngine(ctx, model.Name, engine.Options{
		Draft: engine.DraftNone, Quantize: o.Quantize, RoundActivations: o.RoundActivations, CacheType: o.CacheType,
		ExpandPrompts: o.ExpandPrompts, Backend: b, Hub: o.Hub, MaxContext: e[drafted].Info().MaxContext,
		Limits: o.Limits, NoPrefixReuse: true,
	})
	if err != nil {
		return e, errors.Join(err, e[drafted].Close())
	}
	return e, nil
}

func (e engines) close() error { return errors.Join(e[plain].Close(), e[drafted].Close()) }

// answer runs both engines on a prompt.
func (e engines) answer(ctx context.Context, p *prompt) ([]speculative.Stats, error) {
	tokens, stats, err := takeTurns(ctx, p, e[:]...)
	if err == nil && !slices.Equal(tokens[plain], tokens[drafted]) {
		err = errors.New("the draft changed the answer")
	}
	return stats, err
}

// takeTurns always gives the next round to the engine that is furthest behind. Each
// times its own rounds, and they share every change in the machine's speed.
func takeTurns(ctx context.Context, p *prompt, all ...*engine.Engine) (tokens [][]int, stats []speculative.Stats, err error) {
	req := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd}
	tokens, stats = make([][]int, len(all)), make([]speculative.Stats, len(all))
	var next []func() (engine.Delta, error, bool)
	var running []int
	for i, e := range all {
		pull, stop := iter.Pull2(e.Chat(ctx, []chat.Message{{Role: "user", Content: p.text}}, req))
		defer stop()
		next, running = append(next, pull), append(running, i)
	}
	for len(running) > 0 {
		behind := slices.MinFunc(running, func(a, b int) int { return len(tokens[a]) - len(tokens[b]) })
		delta, err, _ := next[behind]()
		if err != nil {
			return nil, nil, err
		}
		for _, token := range delta.Tokens {
			tokens[behind] = append(tokens[behind], token.ID)
		}
		if s := delta.Summary; s != nil {
			p.tokens, stats[behind] = s.Prompt, s.Stats
			running = slices.DeleteFunc(running, func(i int) bool { return i == behind })
		}
	}
	return tokens, stats, nil
}

// rejectAll makes any draft useless at its full cost.
type rejectAll struct{}

func (rejectAll) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (rejectAll) Verify(ctx context.Context, _ speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	next, err := target.Pick(ctx, speculative.Root)
	return speculative.Verdict{Next: next}, err
}
