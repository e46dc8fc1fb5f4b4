package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// benchHistory times the first token of a chat's second turn: after its first, and under another cache key.
func benchHistory(ctx context.Context, e *engine.Engine) error {
	opening, err := longMessage(e)
	if err != nil {
		return err
	}
	var warmTimes, coldTimes []float64
	var warm answer
	for repeat := range *repeats {
		key, messages := strconv.Itoa(repeat), []chat.Message{{Role: "user", Content: opening}}
		first, err := ask(ctx, e, messages, key)
		if err != nil {
			return err
		}
		messages = append(messages, chat.Message{Role: "assistant", Content: first.text}, chat.Message{Role: "user", Content: "Now say that again, in one sentence."})
		if warm, err = ask(ctx, e, messages, key); err != nil {
			return err
		}
		cold, err := ask(ctx, e, messages, key+" cold")
		if err != nil {
			return err
		}
		if !slices.Equal(warm.tokens, cold.tokens) {
			return errors.New("reuse changed the answer")
		}
		warmTimes, coldTimes = append(warmTimes, warm.firstToken.Seconds()), append(coldTimes, cold.firstToken.Seconds())
	}
	warmTime, coldTime := measure.Median(warmTimes), measure.Median(coldTimes)
	_, err = fmt.Printf("a second turn of %d tokens reuses %d, and reaches its first token in %.2f s, for %.2f s cold (%.3f of that; median of %d)\n",
		len(warm.Prompt), warm.Stats.Reused, warmTime, coldTime, warmTime/coldTime, *repeats)
	return err
}

// longMessage joins prompts until they have the tokens that were asked for.
func longMessage(e *engine.Engine) (text string, err error) {
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return "", err
	}
	prompts := allPrompts()
	for i, tokens := 0, 0; tokens < min(*history, e.Info().MaxContext); i++ {
		part := prompts[i%len(prompts)].text + "\n\n"
		ids, err := tokenizer.Encode(part)
		if err != nil {
			return "", err
		}
		text, tokens = text+part, tokens+max(len(ids), 1)
	}
	return text, nil
}
