// Command custom-draft shows how to write a draft. This one guesses that a token is
// followed by whatever has most often followed it so far. It decodes a prompt
// with and without the draft, and checks that the answers are the same.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	model     = cli.ModelFlags()
	prompt    = flag.String("prompt", "Repeat this line five times: the young eagle leaves its nest at dawn.", "one user message")
	maxTokens = flag.Int("max-tokens", 64, "the most tokens in the answer")
)

// propose is the whole draft. One that keeps state for each text implements
// [speculative.Draft] instead, and spectest.CheckDraft tests either kind.
func propose(_ context.Context, query speculative.Query) speculative.Proposal {
	var guesses []int
	for last := query.Tokens[len(query.Tokens)-1]; len(guesses) < query.Budget; {
		next, found := usualFollower(query.Tokens, last)
		if !found {
			break
		}
		guesses, last = append(guesses, next), next
	}
	return speculative.Proposal{Tokens: guesses}
}

func usualFollower(text []int, token int) (best int, found bool) {
	counts := make(map[int]int)
	for i, next := range text[1:] {
		if text[i] != token {
			continue
		}
		if counts[next]++; counts[next] >= counts[best] {
			best, found = next, true
		}
	}
	return best, found
}

var help = cli.Help{
	About:   "custom-draft decodes a prompt with and without a draft of its own, and checks that the answers are the same.",
	Example: `custom-draft -prompt "Count from 1 to 5, three times."`,
	Groups: cli.WithModelGroups(
		cli.Group{Title: "Request", Flags: "prompt max-tokens"},
	),
}

func main() { model.Main(help, run) }

func run(ctx context.Context) error {
	model.Options.CustomDraft = speculative.DraftFunc(propose)
	return model.WithEngine(ctx, func(e *engine.Engine) error { return compare(ctx, e) })
}

func compare(ctx context.Context, e *engine.Engine) (err error) {
	var answers [2][]int
	for i, title := range []string{"With the draft:", "\nWithout it:"} {
		fmt.Println(title)
		if answers[i], err = answer(ctx, e, i == 1); err != nil {
			return err
		}
	}
	if !slices.Equal(answers[0], answers[1]) {
		return errors.New("the answers differ")
	}
	fmt.Println("\nThe answers are the same, token for token.")
	return nil
}

// answer streams a greedy answer, and returns its tokens.
func answer(ctx context.Context, e *engine.Engine, noDraft bool) (ids []int, err error) {
	req := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: *maxTokens, NoDraft: noDraft}
	for delta, err := range e.Chat(ctx, []chat.Message{{Role: "user", Content: *prompt}}, req) {
		if err != nil {
			return nil, err
		}
		fmt.Print(delta.Text)
		for _, token := range delta.Tokens {
			ids = append(ids, token.ID)
		}
		if delta.Summary != nil {
			cli.PrintSummary(delta.Summary)
		}
	}
	return ids, nil
}
