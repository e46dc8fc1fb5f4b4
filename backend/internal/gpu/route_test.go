package gpu_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// Routing looks closely only at the experts that reach the best of enough lanes. In these, that rules out few or none.
func TestRoutesThatLanesCannotNarrowDown(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		card, host := v.open(t, backend.GPUOptions{}), fixture.CPU(t, cpu.Options{})
		for name, c := range map[string]struct {
			experts, chosen int
			bias            func(expert int) float32
		}{
			"the most experts":        {4096, 8, func(int) float32 { return 0 }},
			"more choices than lanes": {300, 70, func(int) float32 { return 0 }},
			"the best in one lane":    {1024, 8, func(expert int) float32 { return float32(max(2-2*(expert%64), 0)) }},
			"too few finite ranks":    {100, 8, func(expert int) float32 { return float32(math.Log(float64(expert / 97))) }},
		} {
			logits, biases := make([]float32, c.experts), make([]float32, c.experts)
			for expert, place := range rand.New(rand.NewPCG(5, 6)).Perm(c.experts) {
				logits[expert], biases[expert] = float32(place)/float32(c.experts), c.bias(expert)
			}
			choose := func(b backend.Backend) []float32 {
				bias, err := b.Load(floats(t, biases, c.experts, quant.F32), backend.LoadOptions{})
				require.NoError(t, err)
				x, choices := b.Alloc(1, c.experts), backend.Choices{Experts: b.Alloc(1, c.chosen), Weights: b.Alloc(1, c.chosen)}
				b.Write(x, logits)
				b.Route(choices, x, bias, backend.Routing{Chosen: c.chosen, Scale: 1})
				return read(t, b, choices.Experts)
			}
			require.Equal(t, choose(host), choose(card), name)
		}
	})
}
