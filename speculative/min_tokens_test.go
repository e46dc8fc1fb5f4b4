package speculative_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func TestMinTokensHoldsOffTheEnd(t *testing.T) {
	eager := constantTarget([]float32{0, 5, 9, 7}) // 2 and 3 end the output
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
		for _, opts := range []speculative.Options{{}, drafting(spectest.Random{Vocabulary: 4}, 4), drafting(spectest.Script{Texts: [][]int{{0, 1, 1, 1, 1, 1, 1}}}, 6)} {
			opts.Verifier = verifier
			request := speculative.Request{Prompt: []int{0}, EndTokens: []int{2, 3}, MinTokens: 3, MaxTokens: 20}
			assert.Equal(t, []int{1, 1, 1, 2}, ids(run(t, eager, opts, request)))

			request.Mask = &fixedLength{left: 2, end: 2}
			assert.Equal(t, []int{1, 1, 2}, ids(run(t, eager, opts, request)), "a mask that is complete may end")
		}
	}
}

func TestMinTokensMustFitMaxTokens(t *testing.T) {
	d := newDecoder(t, &spectest.Target{}, speculative.Options{})
	for _, least := range []int{-1, 6} {
		require.ErrorIs(t, d.Check(speculative.Request{Prompt: []int{0}, MinTokens: least, MaxTokens: 5}), speculative.ErrInvalid)
	}
}
