package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/engine"
)

func TestReasoningIsKeptApart(t *testing.T) {
	var answer, aside strings.Builder
	p := printer{answer: &answer, aside: &aside}
	for _, delta := range []engine.Delta{{Reasoning: "Let me"}, {}, {Reasoning: " see.", Text: "Yes"}, {Text: "."}} {
		require.NoError(t, p.add(delta))
	}
	p.finish()
	require.Equal(t, "Yes.\n", answer.String())
	require.Equal(t, "[reasoning]\nLet me see.\n[end of reasoning]\n", aside.String())
}
