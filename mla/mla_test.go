package mla_test

import (
	"cmp"
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
)

// load uses only the public packages, as a program that wants this block alone would.
func load(t *testing.T, b backend.Backend, name string) (mla.Config, mla.Weights, backend.Rotary) {
	rotation, err := rope.Parse(fixture.JSON[json.RawMessage](t, fixture.Path(name, "config.json")))
	require.NoError(t, err)
	config := mla.Config{Heads: 3, LatentRank: 24, PlainDim: 16, RotaryDim: 8, ValueDim: 12, Epsilon: 1e-6, Rope: rotation}
	table, err := config.RotaryTable()
	require.NoError(t, err)
	rotary, err := b.NewRotary(table)
	require.NoError(t, err)

	files, err := safetensors.Open(fixture.Path(name))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, files.Close()) })
	var w mla.Weights
	for name, weight := range map[string]*backend.Weight{
		"q_a_proj": &w.QueryDown, "q_a_layernorm": &w.QueryNorm, "q_b_proj": &w.Query, "q_proj": &w.Query,
		"kv_a_proj_with_mqa": &w.LatentDown, "kv_a_layernorm": &w.LatentNorm, "kv_b_proj": &w.LatentUp, "o_proj": &w.Output,
	} {
		if tensor, ok := files.Tensor(name + ".weight"); ok {
			matrix, err := quant.FromTensor(tensor)
			require.NoError(t, err)
			*weight, err = b.Load(matrix, backend.LoadOptions{})
			require.NoError(t, err)
		}
	}
	return config, w, rotary
}

func attend(t *testing.T, b backend.Backend, name string, input [][]float32, chunk int, window ...int) (output []float32) {
	config, weights, rotary := load(t, b, name)
	config.Window = cmp.Or(window...)
	attention, err := mla.New(b, config, weights, rotary)
	require.NoError(t, err)
	cache, err := b.NewCache(config.CacheLayout(1, 1, quant.F32))
	require.NoError(t, err)
	width := len(input[0])
	for rows := range slices.Chunk(input, chunk) {
		x, residual, values := b.Alloc(len(rows), width), b.Alloc(len(rows), width), make([]float32, len(rows)*width)
		b.Write(x, slices.Concat(rows...))
		b.Write(residual, values)
		plan := b.Plan(backend.Batch{{Pages: []int{0}, Committed: len(output) / width, Parents: speculative.Chain(-1, len(rows)), New: len(rows)}})
		attention.Forward(residual, x, backend.CacheLayer{Cache: cache, Plan: plan})
		require.NoError(t, b.Read(t.Context(), residual, values))
		output = append(output, values...)
	}
	return output
}

func TestMatchesTransformersInAnyChunks(t *testing.T) {
	for _, instructions := range cpu.Available() {
		for _, name := range []string{"mla-lora", "mla-plain"} {
			t.Run(string(instructions)+"/"+name, func(t *testing.T) {
				b := fixture.CPU(t, cpu.Options{Instructions: instructions})
				want := fixture.JSON[struct{ Input, Output [][]float32 }](t, fixture.Path(name, "expected.json"))
				whole := attend(t, b, name, want.Input, len(want.Input))
				require.InDeltaSlice(t, slices.Concat(want.Output...), whole, 2e-5)
				require.Equal(t, whole, attend(t, b, name, want.Input, 1))
				require.Equal(t, whole, attend(t, b, name, want.Input, 7))
			})
		}
	}
}

// Rotary attention knows only distances, so a token with a window gives what it would at the end of that window alone.
func TestAWindowHidesOlderTokens(t *testing.T) {
	const window = 5
	b, input := fixture.CPU(t, cpu.Options{}), fixture.JSON[struct{ Input [][]float32 }](t, fixture.Path("mla-lora", "expected.json")).Input
	width, windowed := len(input[0]), attend(t, b, "mla-lora", input, 3, window)
	require.Greater(t, len(input), 2*window)
	for end := 1; end <= len(input); end++ {
		alone := attend(t, b, "mla-lora", input[max(end-window, 0):end], window)
		require.InDeltaSlice(t, alone[len(alone)-width:], windowed[(end-1)*width:end*width], 2e-5, "token %d", end)
	}
}

func TestNewNamesTheWrongWeight(t *testing.T) {
	b := fixture.CPU(t, cpu.Options{Threads: 1})
	config, weights, rotary := load(t, b, "mla-lora")
	for cause, spoil := range map[string]func(*mla.Config, *mla.Weights){
		"LatentUp is 84 by 24, not 87 by 24": func(c *mla.Config, _ *mla.Weights) { c.ValueDim++ },
		"QueryNorm is missing":               func(_ *mla.Config, w *mla.Weights) { w.QueryNorm = nil },
		"but there is a QueryNorm":           func(_ *mla.Config, w *mla.Weights) { w.QueryDown = nil },
		"needs a backend":                    func(_ *mla.Config, w *mla.Weights) { w.Output = nil },
		"must be positive":                   func(c *mla.Config, _ *mla.Weights) { c.Heads = 0 },
		"Gate is 84 by 24":                   func(_ *mla.Config, w *mla.Weights) { w.Gate = w.LatentUp },
	} {
		c, w := config, weights
		spoil(&c, &w)
		_, err := mla.New(b, c, w, rotary)
		require.ErrorContains(t, err, cause)
	}
}
