package target_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

var tinyModels = []string{"llama", "llama-bias", "mistral", "qwen2", "qwen3", "qwen3-moe", "deepseek", "kimi", "kimi-int4", "kimi-mxfp4", "kimi-nvfp4", "granite-moe", "gpt-oss", "gpt-oss-bf16"}

// tolerance is several times the oracle's own distance, 3e-5, from a float64 run.
const tolerance = 2e-4

type oracleCase struct {
	Prompt, Tokens []int
	Logprobs       []float64
	LastLogits     []float32 `json:"last_logits"`
	Hidden         map[string][]float32
}

func oracleCases(t *testing.T, name string) []oracleCase {
	return fixture.JSON[struct{ Cases []oracleCase }](t, fixture.Path(name, "expected.json")).Cases
}

func open(t *testing.T, dir string, opts target.Options) *target.Model {
	t.Helper()
	if opts.Backend == nil {
		opts.Backend = fixture.CPU(t, cpu.Options{})
	}
	m, err := target.Open(t.Context(), dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

func requireOracle(t *testing.T, m *target.Model, want oracleCase, tolerance float64) {
	t.Helper()
	got := fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: want.Prompt, MaxTokens: len(want.Tokens)})[0]
	require.Equal(t, want.Tokens, got.Tokens)
	require.InDeltaSlice(t, want.Logprobs, got.Logprobs, tolerance)
}

func lastRow(t *testing.T, rows speculative.Rows) []float32 {
	count, width := rows.Shape()
	row := make([]float32, width)
	require.NoError(t, rows.Read(t.Context(), count-1, row))
	return row
}

func forwardPrompt(t *testing.T, m *target.Model, prompt, taps []int) speculative.Result {
	sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{Taps: taps})
	require.NoError(t, err)
	defer func() { require.NoError(t, sequence.Close()) }()
	return m.Forward(t.Context(), []speculative.Step{{Sequence: sequence, Tokens: prompt, Parents: speculative.Chain(speculative.Root, len(prompt)), Outputs: 1}})[0]
}

func TestMatchesTransformers(t *testing.T) {
	for _, instructions := range cpu.Available() {
		for _, name := range tinyModels {
			t.Run(string(instructions)+"/"+name, func(t *testing.T) {
				m := open(t, fixture.Path(name), target.Options{Backend: fixture.CPU(t, cpu.Options{Instructions: instructions}), CacheType: quant.F32})
				info := m.Info()
				for _, want := range oracleCases(t, name) {
					requireOracle(t, m, want, tolerance)

					result := forwardPrompt(t, m, want.Prompt, speculative.Chain(0, info.Layers))
					require.NoError(t, result.Err)
					require.InDeltaSlice(t, want.LastLogits, lastRow(t, result.Logits), tolerance)
					hidden := lastRow(t, result.Hidden)
					for tap := range info.Layers {
						require.InDeltaSlice(t, want.Hidden[strconv.Itoa(tap)], hidden[tap*info.HiddenSize:][:info.HiddenSize], tolerance, "tap %d", tap)
					}
				}
			})
		}
	}
}

func TestConforms(t *testing.T) {
	variants := []target.Options{
		{CacheType: quant.BF16}, {CacheType: quant.F32, Quantize: quant.Int8}, {CacheType: quant.FP8, Quantize: quant.MXFP4}, {Quantize: quant.Int4},
	}
	for i, name := range tinyModels {
		for _, opts := range []target.Options{{}, variants[i%len(variants)]} {
			require.NoError(t, spectest.CheckTarget(t.Context(), open(t, fixture.Path(name), opts)), "%s %+v", name, opts)
		}
	}
}

// Each option must change the logits, and by no more than its rounding explains.
func TestNarrowerFormatsStayClose(t *testing.T) {
	want := oracleCases(t, "qwen2")[1]
	for _, c := range []struct {
		opts  target.Options
		steps float64 // of the format, across a value's range
	}{
		{target.Options{CacheType: quant.F16}, 1 << 11},
		{target.Options{CacheType: quant.BF16}, 1 << 8},
		{target.Options{CacheType: quant.F32, Quantize: quant.Int8}, 127},
		{target.Options{CacheType: quant.FP8}, 1 << 4},
		{target.Options{CacheType: quant.F32, Quantize: quant.FP8}, 1 << 5},
		{target.Options{CacheType: quant.F32, Quantize: quant.Int4}, 1 << 4},
		{target.Options{CacheType: quant.F32, Quantize: quant.MXFP4}, 1 << 4},
		{target.Options{CacheType: quant.F32, Quantize: quant.NVFP4}, 1 << 4},
	} {
		result := forwardPrompt(t, open(t, fixture.Path("qwen2"), c.opts), want.Prompt, nil)
		require.NoError(t, result.Err)
		var signal, noise float64
		for i, got := range lastRow(t, result.Logits) {
			exact := float64(want.LastLogits[i])
			signal, noise = signal+exact*exact, noise+(float64(got)-exact)*(float64(got)-exact)
		}
		relative := math.Sqrt(noise/signal) * c.steps
		require.Greater(t, relative, 0.05, "%+v", c.opts)
		require.Less(t, relative, 10.0, "%+v", c.opts)
	}
}
