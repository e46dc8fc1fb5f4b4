package target

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
)

func TestTheTowerLoadsInStepsThatOutliveARequest(t *testing.T) {
	m, err := Open(t.Context(), fixture.Vision(t), Options{Backend: fixture.CPU(t, cpu.Options{})})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	for range 1 + m.tower.config.Layers {
		require.False(t, m.tower.loaded)
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, m.tower.step(ctx, new(image)))
		cancel()
	}
	require.True(t, m.tower.loaded)
	require.NoError(t, m.tower.image.err)
}

func TestASlowDecodingKeepsNoOtherSequenceWaiting(t *testing.T) {
	m, err := Open(t.Context(), fixture.Vision(t), Options{Backend: fixture.CPU(t, cpu.Options{})})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	file, err := os.ReadFile(fixture.Path("kimi-vision", "tall.png"))
	require.NoError(t, err)
	prompt := slices.Repeat([]int{m.info.Vision.Token()}, 10)
	synctest.Test(t, func(t *testing.T) {
		m.tower.decoding = make(chan struct{}, 1)
		m.tower.decoding <- struct{}{} // as another sequence's file would
		seq, _, err := m.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt, Images: []speculative.Image{speculative.NewImage(file, 0, len(prompt))}})
		require.NoError(t, err)
		start := time.Now()
		ready, err := seq.(speculative.ImageSequence).Encode(t.Context(), len(prompt), time.Second)
		require.False(t, ready)
		require.NoError(t, errors.Join(err, seq.Close()))
		require.Equal(t, time.Millisecond, time.Since(start))
	})
}
