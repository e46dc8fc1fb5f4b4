package speculative_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
)

// insisting answers every step, asked or not, with one token.
type insisting struct {
	speculative.Target
	token int
}

type insistingRows struct {
	speculative.Rows
	token int
}

func (r insistingRows) Picked(int) int { return r.token }

func (t insisting) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	results := t.Target.Forward(ctx, steps)
	for i := range results {
		results[i].Logits = insistingRows{results[i].Logits, t.token}
	}
	return results
}

func TestATargetsPickCountsOnlyIfAskedForAndValid(t *testing.T) {
	generate := func(pick int, sampling speculative.Sampling) *speculative.Generation {
		target := insisting{constantTarget([]float32{0, 9, 0}), pick}
		return runBatch(t, target, speculative.Options{}, speculative.Request{Prompt: []int{0}, Sampling: sampling, MaxTokens: 1})[0]
	}
	require.Equal(t, []int{2}, ids(generate(2, speculative.Sampling{})))
	require.Equal(t, []int{1}, ids(generate(-1, speculative.Sampling{})))
	require.Equal(t, []int{1}, ids(generate(2, speculative.Sampling{PresencePenalty: 1})))
	require.ErrorContains(t, generate(3, speculative.Sampling{}).Err(), "picked token 3")
}
