package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A roomyCard says that so many bytes are free, and notes its longest pass.
type roomyCard struct {
	backend.Backend
	free    int64
	longest int
}

func (c *roomyCard) FreeMemory() int64 { return c.free }

func (c *roomyCard) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	c.longest = max(c.longest, len(ids))
	c.Backend.Embed(dst, table, ids)
}

func TestACardsDefaultChunkShrinksToFitItsMemory(t *testing.T) {
	// By the engine's estimate, a chunk of 512 takes 4.8 MB.
	const prompt, roomy, tight = 300, 24 << 20, 16 << 20
	for name, c := range map[string]struct {
		free    int64
		opts    engine.Options
		longest int
	}{
		"roomy":            {roomy, engine.Options{}, prompt},
		"tight":            {tight, engine.Options{}, 256},
		"a large cache":    {roomy, engine.Options{CacheSize: roomy - tight}, 256},
		"a chunk is given": {tight, engine.Options{PrefillChunk: 290}, 290},
	} {
		card := &roomyCard{Backend: newCard(t), free: c.free}
		c.opts.Backend = card
		succeed(t, open(t, fixture.Path("kimi"), c.opts).GenerateTokens(t.Context(), make([]int, prompt), engine.Request{MaxTokens: 1}))
		require.Equal(t, c.longest, card.longest, name)
	}
}
