package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/standin"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestAutoOnAStandInDriver(t *testing.T) {
	driver := standin.Open(t, "cuda")
	m := &Model{Name: fixture.Path("kimi"), backend: backendChoice{name: "auto", gpu: backend.GPUOptions{Library: driver.Path}}}
	m.Options.ExpandPrompts = true
	b, err := m.OpenBackend(t.Context())
	require.NoError(t, err)
	e, err := m.Open(t.Context(), b)
	require.NoError(t, err)
	require.Contains(t, e.Info().Backend, "cuda")

	want := fixture.JSON[struct {
		Cases []struct{ Prompt, Tokens []int }
	}](t, fixture.Path("kimi", "expected.json")).Cases[1]
	before := driver.KernelsRun()
	for delta, err := range e.GenerateTokens(t.Context(), want.Prompt, engine.Request{MaxTokens: 1}) {
		require.NoError(t, err)
		require.Equal(t, want.Tokens[0], delta.Tokens[0].ID)
	}
	require.Greater(t, driver.KernelsRun(), before)
	require.NoError(t, e.Close())
	require.NoError(t, b.Close())
	require.Zero(t, driver.Live())

	driver.Configure(standin.Card{Major: 7})
	b, err = m.OpenBackend(t.Context())
	require.NoError(t, err)
	require.Contains(t, b.Name(), "cpu")
	require.NoError(t, b.Close())
}
