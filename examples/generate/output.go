package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// stream prints the text as it comes, or the token ids if the model has no tokenizer. Reasoning goes to
// standard error.
func stream(deltas iter.Seq2[engine.Delta, error], printIDs bool) error {
	started := false
	for delta, err := range deltas {
		if err != nil {
			if started {
				fmt.Fprintln(os.Stderr)
			}
			return err
		}
		started = true
		fmt.Fprint(os.Stderr, delta.Reasoning)
		text := delta.Text
		for i := 0; printIDs && i < len(delta.Tokens); i++ {
			text += fmt.Sprint(delta.Tokens[i].ID, " ")
		}
		if _, err := fmt.Print(text); err != nil {
			return err
		}
		if delta.Summary != nil {
			cli.PrintSummary(delta.Summary)
			return checkComplete(delta.Summary.FinishReason)
		}
	}
	return nil
}

// checkComplete returns an error if an answer with a schema was cut off, so that a script does not use broken
// JSON.
func checkComplete(reason speculative.FinishReason) error {
	if *schema != "" && reason == speculative.FinishLength {
		return errors.New("the answer was cut off, so it may not follow the schema; raise -max-tokens")
	}
	return nil
}

type result struct {
	Text         string                   `json:"text"`
	Reasoning    string                   `json:"reasoning,omitempty"`
	PromptTokens []int                    `json:"prompt_tokens"`
	Tokens       []int                    `json:"tokens"`
	Logprobs     []float64                `json:"logprobs"`
	FinishReason speculative.FinishReason `json:"finish_reason"`
	Stats        stats                    `json:"stats"`
}

type stats struct {
	Rounds         int       `json:"rounds"`
	Drafted        int       `json:"drafted"`
	Accepted       int       `json:"accepted"`
	AccLen         float64   `json:"acc_len"`
	AccRate        float64   `json:"acc_rate"`
	PositionRates  []float64 `json:"position_rates"`
	PrefillSeconds float64   `json:"prefill_seconds"`
	DecodeSeconds  float64   `json:"decode_seconds"`
}

func printJSON(deltas iter.Seq2[engine.Delta, error]) error {
	var r result
	for delta, err := range deltas {
		if err != nil {
			return err
		}
		r.Text, r.Reasoning = r.Text+delta.Text, r.Reasoning+delta.Reasoning
		for _, token := range delta.Tokens {
			r.Tokens, r.Logprobs = append(r.Tokens, token.ID), append(r.Logprobs, token.Logprob)
		}
		if delta.Summary != nil {
			s := delta.Summary.Stats
			r.PromptTokens, r.FinishReason = delta.Summary.Prompt, delta.Summary.FinishReason
			r.Stats = stats{s.Rounds, s.Drafted, s.Accepted, s.AccLen(), s.AccRate(), s.PositionRates(), s.PrefillTime.Seconds(), s.DecodeTime.Seconds()}
		}
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
