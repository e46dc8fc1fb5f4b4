package speculative_test

import (
	"context"
	"fmt"
	"log"

	"github.com/eaglet/eaglet/speculative"
)

// counter is a runtime whose model counts: after token n it predicts n+1, modulo 10.
type counter struct{}

func (counter) Append(_ context.Context, tokens []int, outputs int) ([]float32, error) {
	logits := make([]float32, outputs*10)
	for row, token := range tokens[len(tokens)-outputs:] {
		logits[row*10+(token+1)%10] = 1
	}
	return logits, nil
}

func (counter) Truncate(context.Context, int) error { return nil }
func (counter) Close() error                        { return nil }

// runCounter prints what the counter says, with a star after each token that was drafted.
func runCounter(opts speculative.Options, request speculative.Request) {
	decoder, err := speculative.NewDecoder(speculative.SessionTarget{
		Vocabulary: 10, MaxContext: 100,
		NewSession: func(context.Context) (speculative.Session, error) { return counter{}, nil },
	}, opts)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	generation, err := decoder.Start(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	for token, err := range generation.All(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if fmt.Print(token.ID); token.Drafted {
			fmt.Print("*")
		}
		fmt.Print(" ")
	}
	fmt.Println(generation.FinishReason())
}

// A runtime becomes the target, and a function the draft. The draft believes that
// 7 follows 5, which costs a round and changes nothing.
func Example() {
	target := speculative.SessionTarget{
		Vocabulary: 10, MaxContext: 100,
		NewSession: func(context.Context) (speculative.Session, error) { return counter{}, nil },
	}
	draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) (p speculative.Proposal) {
		token := query.Tokens[len(query.Tokens)-1]
		for range query.Budget {
			token = []int{1, 2, 3, 4, 5, 7, 7, 8, 9, 0}[token]
			p.Tokens = append(p.Tokens, token)
		}
		return p
	})
	decoder, err := speculative.NewDecoder(target, speculative.Options{Draft: draft, DraftTokens: 3})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	generation, err := decoder.Start(ctx, speculative.Request{Prompt: []int{0}, MaxTokens: 10})
	if err != nil {
		log.Fatal(err)
	}
	for token, err := range generation.All(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(token.ID, " ")
	}
	fmt.Printf("in %d rounds\n", generation.Stats().Rounds)
	// Output: 1 2 3 4 5 6 7 8 9 0 in 3 rounds
}

// Generations that are given to one round share the target's pass.
func ExampleDecoder_Round() {
	decoder, err := speculative.NewDecoder(speculative.SessionTarget{
		Vocabulary: 10, MaxContext: 100,
		NewSession: func(context.Context) (speculative.Session, error) { return counter{}, nil },
	}, speculative.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	a, err := decoder.Start(ctx, speculative.Request{Prompt: []int{0}, MaxTokens: 2})
	if err != nil {
		log.Fatal(err)
	}
	b, err := decoder.Start(ctx, speculative.Request{Prompt: []int{4}, EndTokens: []int{9}})
	if err != nil {
		log.Fatal(err)
	}
	for !a.Done() || !b.Done() {
		decoder.Round(ctx, a, b)
	}
	fmt.Println(len(a.Tokens()), a.FinishReason(), a.Err())
	fmt.Println(len(b.Tokens()), b.FinishReason(), b.Err())
	// Output:
	// 2 length <nil>
	// 5 stop <nil>
}
