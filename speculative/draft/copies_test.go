package draft

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// A copy can be longer than a window, a block and a head's backlog. The prediction has an edit, and goes on past the context's end.
func TestLongCopiesKeepTheBitsOfEveryKindOfModel(t *testing.T) {
	const maxContext, edit = 200, 100
	b, blocks := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)
	silent := func(*target.Model) speculative.Draft {
		return speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })
	}
	for name, draftFor := range map[string]func(*target.Model) speculative.Draft{
		"kimi-linear": silent,
		"mistral":     silent,
		"deepseek-mtp": func(m *target.Model) speculative.Draft {
			return openMTP(t, fixture.Path("deepseek-mtp"), m, EagleOptions{Backend: b})
		},
		fixture.BlockTarget: func(m *target.Model) speculative.Draft {
			return openBlock(t, blocks["zlab-sliding-ahead"].Write(t), m, BlockOptions{Backend: b})
		},
	} {
		m, err := target.Open(t.Context(), fixture.Path(name), target.Options{Backend: b, CacheType: quant.F32})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, m.Close()) })
		request := speculative.Request{Prompt: []int{5, 6, 7}, Sampling: speculative.Sampling{Temperature: 1, FrequencyPenalty: 0.2, Seed: 1}}
		plain := fixture.Decode(t, m, speculative.Options{MaxContext: maxContext}, request)
		request.Prediction = slices.Concat(plain[0].Tokens[:edit], plain[0].Tokens[edit+2:], plain[0].Tokens)
		copied := fixture.Decode(t, m, speculative.Options{Draft: draftFor(m), DraftTokens: 64, MaxContext: maxContext}, request)
		fixture.RequireSameBits(t, plain, copied)
		require.Positive(t, copied[0].Stats.AcceptedAt[63], name)
	}
}
