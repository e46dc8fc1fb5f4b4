package gpu_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

func openWithMTP(t *testing.T, b backend.Backend, dir string) (*target.Model, *draft.Eagle) {
	t.Helper()
	model := wideModel{dir: dir}.open(t, b)
	layer, err := draft.OpenMTP(t.Context(), dir, model, draft.EagleOptions{Backend: b})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, layer.Close()) })
	require.NoError(t, errors.Join(model.LimitCache(0, 1024), layer.LimitCache(0, 1024)))
	return model, layer
}

func requireMTPKeepsBits(t *testing.T, model *target.Model, layer *draft.Eagle) {
	t.Helper()
	drafted := fixture.Decode(t, model, speculative.Options{Draft: layer, DraftTokens: 3, PrefillChunk: 23}, requests(model)...)
	require.Positive(t, drafted[0].Stats.Accepted)
	fixture.RequireSameBits(t, fixture.Decode(t, model, speculative.Options{}, requests(model)...), drafted)
}

func TestMTPConformsAndChangesNoBit(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		model, layer := openWithMTP(t, v.open(t, backend.GPUOptions{}), fixture.Path("deepseek-mtp"))
		requireMTPKeepsBits(t, model, layer)
		require.NoError(t, spectest.CheckDraft(t.Context(), layer, model))
	})
}

func TestARoundWithMTPIsOneGraphAndOneWait(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		model, layer := openWithMTP(t, v.openOn(t, d, backend.GPUOptions{}), fixture.Path("deepseek-mtp"))
		decoder, err := speculative.NewDecoder(model, speculative.Options{Draft: layer, DraftTokens: 3})
		require.NoError(t, err)
		g, err := decoder.Start(t.Context(), speculative.Request{Prompt: prompt(model, 20)})
		require.NoError(t, err)
		const rounds = 8
		for range rounds {
			decoder.Round(t.Context(), g)
		}
		calls := v.calls(d)
		for range rounds {
			decoder.Round(t.Context(), g)
		}
		require.NoError(t, errors.Join(g.Err(), g.Close()))
		require.Positive(t, g.Stats().Accepted)
		require.Equal(t, [3]int{rounds, rounds, 0}, [3]int{calls(driver.SyncStream), calls(driver.LaunchGraph), calls(driver.Launch)})
	})
}

// The target finds the missing tokens only after it has run with them.
func TestAnOptionalDraftThatQueuesNaNChangesNoBit(t *testing.T) {
	dir := fixture.Copy(t, "deepseek-mtp")
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SpoilBF16("model.layers.3.eh_proj.weight", 3) })
	eachVendor(t, func(t *testing.T, v vendor) {
		model, layer := openWithMTP(t, v.open(t, backend.GPUOptions{}), dir)
		drafted := fixture.Decode(t, model, speculative.Options{Draft: layer, OptionalDraft: true, DraftTokens: 3}, requests(model)...)
		fixture.RequireSameBits(t, fixture.Decode(t, model, speculative.Options{}, requests(model)...), drafted)
	})
}

func TestMTPOnTwoCardsChangesNoBit(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		for _, layout := range []parallel.Layout{byTensor, byExpert, byStage} {
			model, layer := openWithMTP(t, fixture.Group(t, parallel.Options{Layout: layout, PieceTokens: 8}, p.ranks(t, overNCCL)...), fixture.Path("deepseek-mtp"))
			requireMTPKeepsBits(t, model, layer)
		}
	})
}
