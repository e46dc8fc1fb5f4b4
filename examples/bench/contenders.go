package main

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// contenders run the same prompts: our engines, and the peers' servers.
type contenders struct {
	engines engines
	peers   []*peerServer
	sets    []dataSet
}

// A choice returns the data sets that a mode runs, with their prompts encoded.
type choice func(*engine.Engine) ([]dataSet, error)

func userSets(e *engine.Engine) ([]dataSet, error) { return dataSets, encodePrompts(e) }

func oneLongPrompt(tokens, answer int) choice {
	return func(e *engine.Engine) ([]dataSet, error) {
		set, err := exactSet(e, tokens, answer)
		return []dataSet{set}, err
	}
}

// withContenders keeps the contenders open while measure runs.
func withContenders(ctx context.Context, limits engine.Limits, choose choice, measure func(*contenders, context.Context) ([]*table, error)) (tables []*table, err error) {
	c := new(contenders)
	if c.engines, err = openEngines(ctx, model.Options.Backend, limits, !*noPlain); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.engines.close()) }()
	if c.sets, err = choose(c.engines[0].Engine); err != nil {
		return nil, err
	}
	peers, stop, err := startPeers(ctx, (*peer).settingsToRun, max(limits.MaxRunning, 1), c.sets)
	if err != nil {
		return nil, err
	}
	defer stop()
	c.peers = peers
	return measure(c, ctx)
}

func (c *contenders) names() (names []string) {
	for _, e := range c.engines {
		names = append(names, e.name)
	}
	for _, peer := range c.peers {
		names = append(names, peer.name)
	}
	return names
}

// answer returns each contender's statistics for a prompt. Set reuse only if the previous request had the same
// prompt.
func (c *contenders) answer(ctx context.Context, p *prompt, request engine.Request, reuse bool) (all []speculative.Stats, err error) {
	request.Prediction = p.prediction
	answers, err := c.engines.takeTurns(ctx, p, request)
	for i := 1; err == nil && i < len(c.engines.alike()); i++ {
		err = checkSame(answers[0], answers[i])
	}
	if err != nil {
		return nil, fault.In(err, "%s", p.place)
	}
	for _, a := range answers {
		all = append(all, a.Stats)
	}
	for _, peer := range c.peers {
		stats, err := peer.answer(ctx, p.tokens, request, reuse)
		if err != nil {
			return nil, fault.In(err, "%s", p.place)
		}
		all = append(all, stats)
	}
	return all, nil
}
