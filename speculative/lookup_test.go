package speculative_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
)

func TestLookupOutrunsADraftWhereThePromptIsQuotedAtLength(t *testing.T) {
	file := randomText(1, 1400)
	text := slices.Concat(file, edited(file))
	suffix, err := draft.NewSuffix(draft.SuffixOptions{})
	require.NoError(t, err)
	simclock.Test(t, func(t *testing.T) {
		speed := func(cost string, opts speculative.Options, request speculative.Request) float64 {
			return speedOf(recite(t, newDecoder(t, reciter(text, rowCosts[cost]), opts), text, len(file), request))
		}
		for cost, gain := range map[string]float64{"cheap rows": 1.5, "a mixture": 1.2, "tiles of 12 rows": 0.97} {
			with, without := speed(cost, speculative.Options{Draft: suffix, PromptLookup: true}, speculative.Request{}), speed(cost, speculative.Options{Draft: suffix}, speculative.Request{})
			t.Logf("%s: %.2f times plain, against %.2f", cost, with, without)
			assert.Greater(t, with, gain*without, cost)
		}
		assert.InDelta(t, 1, speed("cheap rows", speculative.Options{Draft: suffix, PromptLookup: true}, speculative.Request{NoDraft: true}), 1e-6)
	})
}
