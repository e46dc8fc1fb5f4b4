package target_test

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// onEveryCPU runs check with each instruction set, and with each way to use two ranks.
func onEveryCPU(t *testing.T, check func(*testing.T, backend.Backend)) {
	for _, instructions := range cpu.Available() {
		t.Run(string(instructions), func(t *testing.T) { check(t, fixture.CPU(t, cpu.Options{Instructions: instructions})) })
	}
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Tensor: 2, Expert: 2}, {Pipeline: 2}} {
		t.Run(layout.String(), func(t *testing.T) { check(t, fixture.Group(t, parallel.Options{Layout: layout})) })
	}
}

// requireLinearOracle checks greedy text, and each layer's input at the prompt's end.
func requireLinearOracle(t *testing.T, dir string, b backend.Backend, cases ...oracleCase) {
	require.NotEmpty(t, cases)
	m := open(t, dir, target.Options{Backend: b, CacheType: quant.F32})
	info, largest := m.Info(), 0.0
	for _, want := range cases {
		got := fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: want.Prompt, MaxTokens: len(want.Tokens)})[0]
		require.Equal(t, want.Tokens, got.Tokens, "after %d tokens", len(want.Prompt))
		for i, logprob := range got.Logprobs {
			largest = max(largest, math.Abs(logprob-want.Logprobs[i]))
		}

		result := forwardPrompt(t, m, want.Prompt, speculative.Chain(0, info.Layers))
		require.NoError(t, result.Err)
		hidden := lastRow(t, result.Hidden)
		for tap := range info.Layers {
			require.InDeltaSlice(t, want.Hidden[strconv.Itoa(tap)], hidden[tap*info.HiddenSize:][:info.HiddenSize], tolerance, "tap %d", tap)
		}
		require.InDeltaSlice(t, want.LastLogits, lastRow(t, result.Logits), tolerance)
	}
	t.Logf("logprobs differ by at most %.1e", largest)
	require.True(t, largest < tolerance, "logprobs differ by %v", largest) // NaN fails too
}

func TestKimiLinearMatchesTransformers(t *testing.T) {
	for _, name := range []string{"kimi-linear", "kimi-linear-int4"} {
		t.Run(name, func(t *testing.T) {
			onEveryCPU(t, func(t *testing.T, b backend.Backend) {
				requireLinearOracle(t, fixture.Path(name), b, oracleCases(t, name)...)
			})
		})
	}
}

func TestKimiLinearMatchesTransformersOverALongRunWithStrongDecay(t *testing.T) {
	want := fixture.JSON[struct {
		oracleCase
		PromptBytes []byte `json:"prompt_bytes"`
		Tensors     map[string][]float32
	}](t, fixture.Path("kimi-linear", "strong-decay.json"))
	for _, token := range want.PromptBytes {
		want.Prompt = append(want.Prompt, int(token))
	}
	dir := fixture.Copy(t, "kimi-linear")
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for name, values := range want.Tensors {
			ts.SetF32(name, ts[name].Shape, values...)
		}
	})
	onEveryCPU(t, func(t *testing.T, b backend.Backend) { requireLinearOracle(t, dir, b, want.oracleCase) })
}

func TestKimiLinearTakesTheConfigThatTransformersSaves(t *testing.T) {
	dir := fixture.Copy(t, "kimi-linear")
	require.NoError(t, os.Rename(filepath.Join(dir, "saved-config.json"), filepath.Join(dir, "config.json")))
	requireLinearOracle(t, dir, fixture.CPU(t, cpu.Options{}), oracleCases(t, "kimi-linear")...)
}
