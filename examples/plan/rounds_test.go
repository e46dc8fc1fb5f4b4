package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/engine"
)

func TestBreakEven(t *testing.T) {
	// Two stages each read 100 bytes for a token, half of them from the cache.
	token := engine.Work{WeightsRead: 50, CacheRead: 5}
	both := []engine.Work{token, token}
	plan := &engine.Plan{
		Ranks: []engine.RankPlan{{Plain: token}, {Stage: 1, Plain: token}},
		Rounds: []engine.RoundPlan{
			{DraftTokens: 1, Draft: []engine.Work{{}, {}}, Verify: both},
			{DraftTokens: 2, Draft: []engine.Work{{}, {WeightsRead: 50, Exchanges: 2}}, Verify: []engine.Work{{WeightsRead: 200}, token}},
			{DraftTokens: 3, Draft: []engine.Work{{}, {WeightsRead: 700}}, Verify: both},
		},
	}
	lines := roundLines(plan, speeds{context: 10})
	require.Equal(t, []string{"1\t0 B\t200 B\t1.00\t0%\t", "2\t50 B\t300 B\t1.75\t50%\t", "3\t700 B\t200 B\t4.50\tnever\t"}, lines[1:4])

	// The draft's exchanges add a second to the 3.5 of its round. A token takes 2.
	even := breakEvens(plan, speeds{context: 10, memory: 100, latency: time.Second / 2})[1]
	require.InDelta(t, 2.25, even.AccLen, 1e-9)
	require.InDelta(t, 2.25, 1+even.Acceptance+even.Acceptance*even.Acceptance, 1e-5)
}
