package main

import (
	"context"
	"strconv"
)

func benchPrefill(ctx context.Context) ([]*table, error) {
	return withContenders(ctx, inTurns, oneLongPrompt(*prefillTokens, 1), (*contenders).prefill)
}

// prefill runs the whole prompt in every repeat, up to the first token.
func (c *contenders) prefill(ctx context.Context) ([]*table, error) {
	set := c.sets[0]
	p := set.prompts[0]
	t := &table{Name: "prefill", Title: "Prefill", columns: comparing(prefillSpeed)}
	for _, name := range c.names() {
		t.addRow(set.name, name)
	}
	for repeat := range *repeats {
		progress("prefill: run %d of %d", repeat+1, *repeats)
		request := newRequest(repeat, strconv.Itoa(repeat))
		request.MaxTokens = 1
		all, err := c.answer(ctx, p, request, false)
		if err != nil {
			return nil, err
		}
		for i, stats := range all {
			t.Rows[i].add(prefillSpeed, over(float64(len(p.tokens)-stats.Reused), stats.PrefillTime.Seconds()))
		}
	}
	t.compare(prefillSpeed)
	return []*table{t}, nil
}
