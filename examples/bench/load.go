package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A load is one contender's work on all the requests at once.
type load struct {
	stats           speculative.Stats
	total, decoding time.Duration
}

var totalSpeed = column{"total_tokens_per_second", "tokens/s", 2, true}

func benchLoad(ctx context.Context) ([]*table, error) {
	return withContenders(ctx, engine.Limits{MaxRunning: *concurrent}, firstPrompts, (*contenders).load)
}

// firstPrompts leaves out the prompts that no request sends, so that they do not enlarge the peers' slots.
func firstPrompts(e *engine.Engine) ([]dataSet, error) {
	all := allPrompts()
	return []dataSet{{prompts: all[:min(*concurrent, len(all))]}}, encodePrompts(e)
}

// load sends the first prompts all at once, starting over if there are too few.
func (c *contenders) load(ctx context.Context) ([]*table, error) {
	whole := &table{Name: "concurrent", Title: "Requests at once, with their prompts' time", columns: comparing(totalSpeed)}
	decoding := &table{Name: "concurrent_decode", Title: "Requests at once, decoding", columns: comparing(decodeSpeed, accLen, accRate)}
	for _, name := range c.names() {
		set := fmt.Sprintf("%d requests", *concurrent)
		whole.addRow(set, name)
		decoding.addRow(set, name)
	}
	all := c.sets[0].prompts
	for repeat := range *repeats {
		progress("%d requests at once: run %d of %d", *concurrent, repeat+1, *repeats)
		prompts, requests := make([]*prompt, *concurrent), make([]engine.Request, *concurrent)
		for i := range prompts {
			n := repeat*len(prompts) + i
			prompts[i], requests[i] = all[i%len(all)], newRequest(n, fmt.Sprint(n))
		}
		loads, err := c.engines.answerAll(ctx, prompts, requests)
		if err != nil {
			return nil, err
		}
		for _, peer := range c.peers {
			l, err := peer.answerAll(ctx, prompts, requests)
			if err != nil {
				return nil, err
			}
			loads = append(loads, l)
		}
		for i, l := range loads {
			later := float64(l.stats.Rounds + l.stats.Accepted)
			whole.Rows[i].add(totalSpeed, over(later+float64(len(prompts)), l.total.Seconds()))
			decoding.Rows[i].add(decodeSpeed, over(later, l.decoding.Seconds()))
			decoding.Rows[i].add(accLen, l.stats.AccLen())
			decoding.Rows[i].add(accRate, l.stats.AccRate())
		}
	}
	whole.compare(totalSpeed)
	decoding.compare(decodeSpeed)
	return []*table{whole, decoding}, nil
}

// answerAll runs the engines at once. They take turns on their backend, and each times its own rounds.
func (all engines) answerAll(ctx context.Context, prompts []*prompt, requests []engine.Request) ([]load, error) {
	group, ctx := errgroup.WithContext(ctx)
	answers, before := make([][]answer, len(all)), make([]engine.Metrics, len(all))
	for n, e := range all {
		answers[n], before[n] = make([]answer, len(prompts)), e.Metrics()
		for i, prompt := range prompts {
			group.Go(func() (err error) {
				answers[n][i], err = collect(prompt.generate(ctx, e.Engine, requests[i]), nil)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	loads := make([]load, len(all))
	for n, e := range all {
		for i, a := range answers[n] {
			if err := checkSame(a, answers[0][i]); err != nil {
				return nil, err
			}
			loads[n].stats.Add(a.Stats)
		}
		m := e.Metrics()
		loads[n].decoding = m.DecodeTime - before[n].DecodeTime
		loads[n].total = loads[n].decoding + m.PrefillTime - before[n].PrefillTime
	}
	return loads, nil
}

// answerAll sends all the requests at once. Decoding time is the total time less the longest prefill.
func (s *peerServer) answerAll(ctx context.Context, prompts []*prompt, requests []engine.Request) (l load, err error) {
	group, ctx := errgroup.WithContext(ctx)
	each, start := make([]speculative.Stats, len(prompts)), time.Now()
	for i, prompt := range prompts {
		group.Go(func() (err error) {
			each[i], err = s.answer(ctx, prompt.tokens, requests[i], false)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return l, err
	}
	l.total = time.Since(start)
	l.decoding = l.total
	for _, stats := range each {
		l.decoding = min(l.decoding, l.total-stats.PrefillTime)
		l.stats.Add(stats)
	}
	return l, nil
}
