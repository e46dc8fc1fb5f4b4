package speculative_test

import (
	"context"
	"fmt"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// redraw draws each token from the target's distribution, and goes on while the chain agrees.
type redraw struct{}

func (redraw) Info() speculative.VerifierInfo { return speculative.VerifierInfo{} }

func (redraw) Verify(ctx context.Context, proposal speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	var path []int
	for node := speculative.Root; ; {
		probabilities, err := target.Probabilities(ctx, node)
		if err != nil {
			return speculative.Verdict{}, err
		}
		token, err := target.Sample(probabilities)
		if node++; err != nil || node == len(proposal.Tokens) || proposal.Tokens[node] != token {
			return speculative.Verdict{Path: path, Next: token}, err
		}
		path = append(path, node)
	}
}

// The target counts, and the draft knows a text that is right as far as 3.
func ExampleVerifier() {
	fmt.Println(spectest.CheckVerifier(context.Background(), redraw{}))
	draft := spectest.Script{Texts: [][]int{{0, 1, 2, 3, 9}}}
	runCounter(speculative.Options{Verifier: redraw{}, Draft: draft, DraftTokens: 3}, speculative.Request{Prompt: []int{0}, MaxTokens: 5})
	// Output:
	// <nil>
	// 1 2* 3* 4 5 length
}
