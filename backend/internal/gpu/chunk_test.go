package gpu_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/dryrun"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestADefaultChunkReachesTheExpertsInTiles(t *testing.T) {
	k2 := func(t testing.TB) string {
		model, _ := dryrun.BlankK2(t, quant.Int4, 4)
		return model
	}
	for _, c := range []struct {
		name          string
		write         func(testing.TB) string
		layout        parallel.Layout
		chunk, pieces int
	}{
		{"K2", k2, parallel.Layout{Tensor: 2}, 4096, 1},
		{"K2", k2, parallel.Layout{Pipeline: 3}, 8192, 5},
		{"Kimi-Linear", dryrun.BlankLinear, parallel.Layout{}, 2048, 1},
		{"Kimi-Linear", dryrun.BlankLinear, parallel.Layout{Tensor: 2, Expert: 2}, 2048, 1},
		{"Kimi-Linear", dryrun.BlankLinear, parallel.Layout{Pipeline: 2}, 4096, 4},
	} {
		t.Run(fmt.Sprint(c.name, c.layout), func(t *testing.T) {
			recorder, b := hollowCards(t, c.layout)
			model, err := target.Open(t.Context(), c.write(t), target.Options{Backend: b})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, model.Close()) })
			require.Equal(t, c.chunk, model.Info().PrefillChunk)
			decoder, err := speculative.NewDecoder(model, speculative.Options{})
			require.NoError(t, err)
			g, err := decoder.Start(t.Context(), speculative.Request{Prompt: make([]int, 2*c.chunk)})
			require.NoError(t, err)
			recorder.Mark()
			decoder.Round(t.Context(), g)
			require.False(t, g.Done(), g.Err())

			var tiled int
			for _, calls := range recorder.Stop(c.layout.Ranks())[0] {
				kernels := tallyOf(calls).kernels
				require.Zero(t, kernels["multiplyStreamed_Int4ByBF16"])
				tiled += kernels["multiplyTiled_Int4ByBF16"]
			}
			// Gate and up are one launch, and down another. The first layer is dense, and the last has no output to make.
			require.Equal(t, 2*(model.Info().Layers-2)*c.pieces*max(c.layout.Tensor, 1), tiled)
			require.NoError(t, g.Close())
		})
	}
}
