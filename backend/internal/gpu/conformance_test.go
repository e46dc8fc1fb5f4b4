package gpu_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/backendtest"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
)

func check(t *testing.T, b backend.Backend, only string) error {
	return backendtest.Check(t.Context(), b, backendtest.Options{MatrixUnits: true, Only: only})
}

func TestConforms(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		for _, part := range backendtest.Parts(b) {
			t.Run(part, func(t *testing.T) { require.NoError(t, check(t, b, "^"+part+"$")) })
		}
	})
}

// someOfEach reaches every use of the plain kernels, which are slow to emulate.
const someOfEach = `^(MatMul/(several|NaN/bf16|every code)|MatMulHeads/transposed/bf16|MixExperts/(nvfp4|int8)|Attend/(tree|NaN|ragged)|Attention/.*/(tree|late))`

func TestPlainKernelsConform(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{PlainKernels: true, NoGraphs: true})
		require.Contains(t, b.Name(), "plain kernels")
		require.NoError(t, check(t, b, someOfEach))
	})
}

func TestWrongMatrixLayoutFallsBackAndSaysSo(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		d.Configure(standin.Card{WrongMatrixLayout: true})
		var log bytes.Buffer
		b := v.openFaulty(t, d, backend.GPUOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for _, entry := range kernels.All {
			if name := entry.Name(); strings.Contains(name, "Streamed") || strings.Contains(name, "attendTiled") {
				require.Contains(t, b.Name(), name)
				require.Contains(t, log.String(), "kernel="+name+" ")
			}
		}
		require.NoError(t, check(t, b, `^(MatMul/several products|MixExperts/bf16|Attend/tree/.*/b?f16)`))
	})
}

// The first faults are in kernels that are checked at opening, which must replace just those.
func TestPlantedFaultsAreCaught(t *testing.T) {
	t.Parallel()
	v := vendors[0]
	t.Run("at opening", func(t *testing.T) {
		b := v.openFaulty(t, v.standIn(t,
			standin.Edit{File: "multiply_streamed.cuh", Old: "pairBF16(asFloat(pair[0]), asFloat(pair[1]))", New: "sameHalves(pair[0], pair[1], true)"},
			standin.Edit{File: "multiply_tiled.cuh", Old: "awaitCopies<Plan::Stages - 2>();", New: "if (K != MXFP4) awaitCopies<Plan::Stages - 2>();"},
			standin.Edit{File: "attend_tiled.cuh", Old: "    barrier();\n    UNROLL for (int i = 0; i < TeamWarps", New: "    UNROLL for (int i = 0; i < TeamWarps"},
		), backend.GPUOptions{})
		require.Contains(t, b.Name(), "replace eaglet_multiplyFloats, eaglet_multiplyTiled_MXFP4, eaglet_attendTiled_F16_256, eaglet_attendTiled_F16_576, eaglet_attendTiled_BF16_576)")
		require.NoError(t, check(t, b, `^MatMul/(packed/mxfp4|NaN/bf16)`))
	})
	t.Run("by the conformance check", func(t *testing.T) {
		faults := map[string]standin.Edit{
			"RMSNorm/long rows":      {File: "lanes.cuh", Old: "i < threadCount() / Lanes; i++", New: "i < lesser(threadCount() / Lanes, 8); i++"},
			"MixExperts/order":       {File: "experts.cuh", Old: "for (int i = 0; i < a.chosen; i++) {", New: "for (int i = a.chosen - 1; i >= 0; i--) {"},
			"Attend/tree/GQA/f16":    {File: "cache.cuh", Old: "position < t.span ? position", New: "true ? position"},
			"Attend/NaN/MHA/bf16":    {File: "attend_tiled.cuh", Old: "hasNaN |= isNaN(sum);"},
			"MatMul/activations":     {File: "arrange.cuh", Old: "largestBits + (1 << 21)", New: "largestBits"},
			"Recur/tree/11 by 37":    {File: "delta_scan.cuh", Old: "if (token < 0) return;", New: "return;"},
			"Route/ties/sigmoid":     {File: "route.cuh", Old: "i < other", New: "i > other"},
			"MatMul/extreme scales":  {File: "numbers.cuh", Old: "greater(code << 23, 1u << 22)", New: "code << 23"},
			"MatMul/NaN/packed/fp8 ": {File: "decode.cuh", Old: "hasNaN ? BF16NaN", New: "false ? BF16NaN"},

			"Attention/GQA over 3/chunks/f32":  {File: "attend_plain.cuh", Old: "c.tokens[token].seen)", New: "c.tokens[token].seen - 1)"},
			"Attention/MHA over 1/chunks/bf16": {File: "attend_stage.cuh", Old: "position >= oldest && "},
			"Attention/blocks/ragged batch":    {File: "attend.cuh", Old: "lesser(seen + a.lead, end)", New: "seen + a.lead"},
			"Convolve/two taps":                {File: "rows.cuh", Old: "blockX() % a.block + 1", New: "blockX() + 1"},
			"KeepTop/ties":                     {File: "logits.cuh", Old: "rankOf(logit) >= floor", New: "rankOf(logit) > floor"},

			"Attention/sinks over 8/ragged":  {File: "attend.cuh", Old: "(head - tokenOf(a, query))", New: "-tokenOf(a, query)"},
			"Activate/clamped":               {File: "numbers.cuh", Old: "gate = lesser(gate, f.limit)", New: "gate = greater(lesser(gate, f.limit), -f.limit)"},
			"GeneralExperts/no bias after":   {File: "numbers.cuh", Old: "i64(expert) * cols + col", New: "col"},
			"MixResiduals/of two long terms": {File: "residuals.cuh", Old: "fused(i == 0 ? 0 : dst[col], keep,", New: "fused(i == 0 ? 0 : dst[col], 1,"},
			"Recur/variant/shared keys":      {File: "delta.cuh", Old: "u32(blockY()) / a.headsPerKey", New: "u32(blockY()) % (a.shape.heads / a.headsPerKey)"},
			"StoreHeads/normed":              {File: "cache.cuh", Old: "isKey ? a.keyNorm : a.queryNorm", New: "a.keyNorm"},
		}
		// The opening check compares this sum with the one in experts.cuh.
		edits := []standin.Edit{{
			File: "mix_items.cuh",
			Old:  "int visit = token * a.routing.chosen; visit < (token + 1) * a.routing.chosen; visit++",
			New:  "int visit = (token + 1) * a.routing.chosen - 1; visit >= token * a.routing.chosen; visit--",
		}}
		for _, edit := range faults {
			edits = append(edits, edit)
		}
		b := v.openOn(t, v.standIn(t, edits...), backend.GPUOptions{})
		for part := range faults {
			require.ErrorContains(t, check(t, b, "^"+part), "column", part)
		}
		require.NoError(t, check(t, b, `^(SwiGLU|Attend/chunks/GQA/f16|MatMul/NaN/bf16)`))
	})
}
