package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
)

var (
	decodeSpeed  = column{"decode_tokens_per_second", "tokens/s", 2, true}
	prefillSpeed = column{"prefill_tokens_per_second", "prefill tokens/s", 1, true}
	samples      = column{"samples", "samples", 0, false}
	promptLength = column{"prompt_tokens", "prompt tokens", 0, false}
	outputLength = column{"output_tokens", "output tokens", 0, false}
	accLen       = column{"acc_len", "AccLen", 2, false}
	accRate      = column{"acc_rate", "AccRate", 2, false}
)

// A trial is one repeat of one prompt.
type trial struct {
	stats     []speculative.Stats // by contender
	bandwidth float64             // just before, or 0 if unknown
}

// trials holds each prompt's repeats.
type trials map[*prompt][]trial

func benchDataSets(ctx context.Context) ([]*table, error) {
	return withContenders(ctx, inTurns, userSets, func(c *contenders, ctx context.Context) (tables []*table, err error) {
		if *noPlain {
			return c.decode(ctx, "decode", "Decoding", nil)
		}
		passes, err := openPasses(ctx, c.engines[0].Engine)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, passes.close()) }()
		tables, err = c.decode(ctx, "decode", "Decoding", passes.measure)
		return append(tables, passes.table), err
	})
}

func benchContext(ctx context.Context) ([]*table, error) {
	return withContenders(ctx, inTurns, oneLongPrompt(*contextTokens, *maxTokens), func(c *contenders, ctx context.Context) ([]*table, error) {
		return c.decode(ctx, "context", "Decoding after a long prompt", nil)
	})
}

// decode runs each prompt in its first repeat, and reuses it in the others. It calls before, if there is one, for each prompt.
func (c *contenders) decode(ctx context.Context, name, title string, before func(context.Context) error) ([]*table, error) {
	memory, err := openMemory(ctx, c.engines[0].name == plain)
	if err != nil {
		return nil, err
	}
	done, all := trials{}, dataSet{name: allSets}
	t := &table{Name: name, Title: title, columns: comparing(decodeSpeed, samples, accLen, accRate, promptLength, outputLength, prefillSpeed)}
	for _, set := range c.sets {
		for i, p := range set.prompts {
			if before != nil {
				if err := before(ctx); err != nil {
					return nil, err
				}
			}
			key := fmt.Sprint(len(done))
			for repeat := range *repeats {
				progress("%s: prompt %d of %d, run %d of %d", set.name, i+1, len(set.prompts), repeat+1, *repeats)
				bandwidth := memory.measure()
				stats, err := c.answer(ctx, p, newRequest(repeat, key), repeat > 0)
				if err != nil {
					return nil, err
				}
				done[p] = append(done[p], trial{stats, bandwidth})
			}
		}
		if err := done.addRows(t, set, c.names()); err != nil {
			return nil, err
		}
		all.prompts = append(all.prompts, set.prompts...)
	}
	sets := c.sets
	if len(sets) > 1 {
		if err := done.addRows(t, all, c.names()); err != nil {
			return nil, err
		}
		sets = append(slices.Clip(sets), all)
	}
	t.compareDepths(decodeSpeed)
	t.addRatios(c.engines[len(c.engines)-len(controls())-len(fixedDepths)-1].name, unconstrained, overUnconstrained, decodeSpeed)
	t.addRatios(drafted, unpredicted, overUnpredicted, decodeSpeed)
	if t.compare(decodeSpeed); memory == nil {
		return []*table{t}, nil
	}
	return []*table{t, memory.table(name+"_memory", sets, done)}, nil
}

// addRows sums a data set's tokens and times in each repeat.
func (done trials) addRows(t *table, set dataSet, names []string) error {
	for contender, name := range names {
		r := t.addRow(set.name, name)
		for repeat := range *repeats {
			var total speculative.Stats
			tokens := 0
			for _, p := range set.prompts {
				total.Add(done[p][repeat].stats[contender])
				tokens += len(p.tokens)
			}
			if total.Rounds+total.Accepted == 0 {
				return fmt.Errorf("%s ended every answer to %s at its first token, so there is nothing to time; try -ignore-eos", name, set.name)
			}
			r.add(decodeSpeed, cli.Speed(total))
			r.add(outputLength, float64(len(set.prompts)+total.Rounds+total.Accepted))
			r.add(accLen, total.AccLen())
			if r.add(accRate, total.AccRate()); repeat == 0 {
				r.add(samples, float64(len(set.prompts)))
				r.add(promptLength, float64(tokens))
				r.add(prefillSpeed, over(float64(tokens-total.Reused), total.PrefillTime.Seconds()))
			}
		}
	}
	return nil
}
