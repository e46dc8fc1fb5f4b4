package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	firstToken   = column{"first_token_seconds", "seconds to the first token", 3, true}
	reusedLength = column{"reused_tokens", "reused", 0, false}
)

// benchHistory times the first token of a chat's second turn: after its first, and under another cache key.
func benchHistory(ctx context.Context) (tables []*table, err error) {
	all, err := openEngines(ctx, model.Options.Backend, engine.Limits{}, false)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, all.close()) }()
	e := all[0].Engine
	if most := e.Info().MaxContext; *history >= most {
		return nil, fmt.Errorf("-history is %d, which leaves no room in a context of %d tokens", *history, most)
	}
	opening, err := longMessage(e, *history)
	if err != nil {
		return nil, err
	}
	t := &table{Name: "history", Title: "Prefix reuse", columns: []column{firstToken, promptLength, reusedLength}}
	rows := []row{t.addRow("second turn", "warm"), t.addRow("second turn", "cold")}
	for repeat := range *repeats {
		progress("history: run %d of %d", repeat+1, *repeats)
		key := strconv.Itoa(repeat)
		first, err := collect(e.Chat(ctx, userMessage(opening), newRequest(repeat, key+"warm")), nil)
		if err != nil {
			return nil, err
		}
		messages := append(userMessage(opening), chat.Message{Role: "assistant", Content: first.text}, chat.Message{Role: "user", Content: "Now say that again, in one sentence."})
		var answers []answer
		for _, r := range rows {
			start := time.Now()
			a, err := collect(e.Chat(ctx, messages, newRequest(repeat, key+r.Contender)), func() { r.add(firstToken, time.Since(start).Seconds()) })
			if err != nil {
				return nil, err
			}
			r.add(promptLength, float64(len(a.Prompt)))
			r.add(reusedLength, float64(a.Stats.Reused))
			answers = append(answers, a)
		}
		if err := checkSame(answers[0], answers[1]); err != nil {
			return nil, err
		}
	}
	return []*table{t}, nil
}
