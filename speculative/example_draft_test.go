package speculative_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// pairDraft guesses that a token is followed by what followed it last time.
type pairDraft struct{}

// followers is its state for one text.
type followers map[int]int

func (pairDraft) Info() speculative.DraftInfo { return speculative.DraftInfo{Heuristic: true} }

// Open learns from the prompt what it will not observe, so that the target can reuse its prefix.
func (pairDraft) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	f := followers{}
	for i := range opts.MaxReused {
		f[opts.Prompt[i]] = opts.Prompt[i+1]
	}
	return f, opts.MaxReused, nil
}

func (pairDraft) Propose(_ context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	for i, query := range queries {
		f, p := query.Sequence.(followers), &proposals[i]
		token, known := f[query.Tokens[len(query.Tokens)-1]]
		for known && len(p.Tokens) < query.Budget {
			p.Tokens = append(p.Tokens, token)
			token, known = f[token]
		}
	}
	return proposals
}

func (f followers) Observe(_ context.Context, seen speculative.Observation) error {
	text := slices.Concat(seen.Tokens, []int{seen.Next})
	for i, token := range seen.Tokens {
		f[token] = text[i+1]
	}
	return nil
}

func (followers) Close() error { return nil }

// The target counts. From the prompt, the draft knows what follows 3 and 4.
func ExampleDraft() {
	fmt.Println(spectest.CheckDraft(context.Background(), pairDraft{}, &spectest.Target{}))
	runCounter(speculative.Options{Draft: pairDraft{}, DraftTokens: 2}, speculative.Request{Prompt: []int{3, 4, 5, 1}, MaxTokens: 6})
	// Output:
	// <nil>
	// 2 3 4* 5* 6 7 length
}
