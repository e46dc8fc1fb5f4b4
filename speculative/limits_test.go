package speculative_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func TestAnEndTokenAtTheLimitIsAStop(t *testing.T) {
	request := shortRequest(6)
	request.Sampling.PresencePenalty = 100 // so that the end token does not also come earlier
	script := rightDraft(t, request)
	request.EndTokens = script.Texts[0][8:9]
	for _, opts := range []speculative.Options{{}, drafting(script, 4)} {
		g := run(t, &spectest.Target{}, opts, request)
		assert.Len(t, g.Tokens(), 6)
		assert.Equal(t, speculative.FinishStop, g.FinishReason())
	}
}

func TestADraftSeesNothingPastItsContext(t *testing.T) {
	request := shortRequest(20)
	script := rightDraft(t, request)
	for limit := 2; limit < 12; limit++ {
		draft := &hookedDraft{Draft: script, info: speculative.DraftInfo{MaxContext: limit}}
		g := start(t, newDecoder(t, &spectest.Target{}, drafting(draft, 4)), request)
		assert.Equal(t, limit > len(request.Prompt), draft.open > 0, "a limit of %d", limit)
		for _, err := range g.All(t.Context()) {
			require.NoError(t, err)
		}
		shown := 1 // the token that follows the last observation
		for _, seen := range draft.seen {
			shown += len(seen.tokens)
		}
		assert.LessOrEqual(t, shown, limit)
	}
}
