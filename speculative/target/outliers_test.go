package target_test

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// scaled copies a fixture with the tensors that match a pattern multiplied by 2^power. They are BF16, or the scales of MXFP4.
func scaled(t *testing.T, name, pattern string, power int) (dir string) {
	matches := regexp.MustCompile(pattern).MatchString
	return edited(t, name, func(ts fixture.Tensors) {
		require.True(t, slices.ContainsFunc(slices.Collect(maps.Keys(ts)), matches))
		for name, tensor := range ts {
			switch data := tensor.Data; {
			case !matches(name):
			case strings.HasSuffix(name, "_scales"):
				for i := range data {
					data[i] += byte(power)
				}
			default:
				for i := 0; i < len(data); i += 2 {
					value := math.Float32frombits(uint32(data[i])<<16 | uint32(data[i+1])<<24)
					bits := math.Float32bits(float32(math.Ldexp(float64(value), power)))
					data[i], data[i+1] = byte(bits>>16), byte(bits>>24)
				}
			}
		}
	})
}

// requireSameRounded compares two checkpoints with the default cache, in each way of rounding.
func requireSameRounded(t *testing.T, original, changed string, formats ...quant.Format) {
	for _, instructions := range cpu.Available() {
		for _, format := range formats {
			t.Run(fmt.Sprint(instructions, "/", format), func(t *testing.T) {
				opts := target.Options{Backend: fixture.CPU(t, cpu.Options{Instructions: instructions}), Arithmetic: backend.ArithmeticAuto, Quantize: format}
				request := speculative.Request{Prompt: speculative.Chain(1, 24), MaxTokens: 3}
				requireClose(t, fixture.Decode(t, open(t, original, opts), speculative.Options{}, request), fixture.Decode(t, open(t, changed, opts), speculative.Options{}, request))
			})
		}
	}
}

// The residual stream of gpt-oss-120b passes 65,504 in its last layers.
func TestAResidualStreamMayOutgrowFloat16(t *testing.T) {
	const name, power = "gpt-oss", 18
	dir := scaled(t, name, `embed_tokens|o_proj|down_proj_(scales|bias)`, power)
	epsilon := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))["rms_norm_eps"].(float64)
	fixture.EditJSON(t, dir, "config.json", map[string]any{"rms_norm_eps": math.Ldexp(epsilon, 2*power)})
	requireSameRounded(t, fixture.Path(name), dir, quant.None, quant.Int8)
}

// Qwen3.5-397B has experts whose activations stay below 1e-37, where the reciprocal of a scale overflows.
func TestDormantExpertsAddNothing(t *testing.T) {
	const experts = `language_model.*experts.gate_up_proj`
	zero := scaled(t, sparseQwen35, experts, -1000)
	for _, power := range []int{-63, -125} {
		requireSameRounded(t, zero, scaled(t, sparseQwen35, experts, power), quant.None, quant.Int8, quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4)
	}
}
