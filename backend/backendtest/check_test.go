package backendtest

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/effort"
)

// What a report says about each kind of fault.
const (
	wrongValue = "the reference has"
	wantsNaN   = "the reference has NaN"
	batchBits  = "in the whole batch"
	passBits   = "in an earlier pass"
	strayWrite = "outside the destination"
	placeBits  = "left in place"
	orderBits  = "when added in order"
)

func correct(t *testing.T) backend.Backend {
	b, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// checkOnly runs the parts whose names start with prefix, which is quicker than all.
func checkOnly(t *testing.T, b backend.Backend, prefix string, matrixUnits bool) error {
	return Check(t.Context(), b, Options{MatrixUnits: matrixUnits, Only: "^" + regexp.QuoteMeta(prefix)})
}

func TestCheckCatchesPlantedDefects(t *testing.T) {
	for _, test := range []struct {
		defect          defect
		part, complaint string
	}{
		{copyIgnoresStride, "Copy", "at the source"},
		{embedClampsIDs, "misuse/Embed", "no fault was reported"},
		{gatherPanics, "misuse/Gather", "panic"},
		{normHalvesEpsilon, "RMSNorm/f32", wrongValue},
		{swiGLUSwaps, "SwiGLU/separate", wrongValue},
		{swiGLUSpoilsUp, "SwiGLU/separate", strayWrite},
		{roundsActivations, "MatMul/bf16", wrongValue},
		{dropsLastTerm, "MatMul/f32", "by 4133"},
		{kernelByBatch, "MatMul/f16", batchBits},
		{hidesNaN, "MatMul/NaN/int8", wantsNaN},
		{ignoresBias, "MatMul/several", wrongValue},
		{ignoresAccumulate, "MatMul/several", wrongValue},
		{addsOutside, "MatMul/several", strayWrite},
		{skipsQuantizing, "MatMul/int8", wrongValue},
		{consumesLiveData, "MatMul/f32", "is NaN"},
		{headsIgnoreFrom, "MatMulHeads/transposed/f32", wrongValue},
		{alwaysHalves, "Rotate/adjacent", wrongValue},
		{rotaryIgnoresScale, "Rotate/halves", wrongValue},
		{treeAsChain, "Attend/tree/GQA/f16", wrongValue},
		{restartsSteps, "Attend/tree/latent/f32", passBits},
		{widensCache, "Attend/chunks/MHA/f16", wrongValue},
		{readsUnusedSlot, "Attend/chunks/GQA/bf16", "is NaN"},
		{sharesLayers, "Attend/chunks/latent/f16", passBits},
		{attentionByBatch, "Attend/ragged batch/MHA/f32", passBits},
		{dropsMoves, "Attend/MoveSlots/GQA/f32", wrongValue},
		{reversesMoves, "Attend/MoveSlots/latent/bf16", "pass"},
		{ignoresZeros, "MatMul/packed/int4 by 32 with zeros", wrongValue},
		{ignoresGroups, "MatMul/packed/int4 shuffled", wrongValue},
		{gptqAsV2, "Embed/packed/int4 in GPTQ", wrongValue},
		{globalMultiplies, "MatMulHeads/packed/nvfp4 divided", wrongValue},
		{flushesSmallCodes, "MatMul/every code/fp8 by row", wrongValue},
		{hidesNaNCodes, "MatMul/NaN/packed/fp8 by block", wantsNaN},
		{hidesNaNScales, "MatMul/NaN/packed/mxfp4", wantsNaN},
		{raisesLeastScale, "MatMul/extreme scales", wrongValue},
		{skipsQuantizing, "MatMul/int4", wrongValue},
		{skipsQuantizing, "MatMul/nvfp4", wrongValue},
		{ignoresActivations, "MatMul/activations", wrongValue},
		{ignoresActivations, "MixExperts/activations", wrongValue},
		{ignoresActivations, "misuse/Load/activations", "accepted"},
		{ignoresGroups, "misuse/Load/packed", "accepted"},
		{kernelByBatch, "MatMul/packed/mxfp4", batchBits},
		{ignoresAccumulate, "MatMul/several packed", wrongValue},
		{routeIgnoresBias, "Route/sigmoid", wrongValue},
		{routeIgnoresGroups, "Route/groups", wrongValue},
		{routeIgnoresGroups, "misuse/Route", "no fault was reported"},
		{tiesGoUp, "Route/ties", wrongValue},
		{routeIgnoresBias, "Route/NaN in the bias", wantsNaN},
		{hidesNaN, "Route/softmax", wantsNaN},
		{mixOverwrites, "MixExperts/bf16", wrongValue},
		{mixByBatch, "MixExperts/mxfp4", batchBits},
		{mixesOneByOne, "MixExperts/order", wrongValue},
		{mixesOneByOne, "misuse/MixExperts", "no fault was reported"},
		{readsUnchosenExpert, "MixExperts/int8", "is NaN"},
		{keepsFirstExpert, "misuse/NewExperts", "accepted"},
		{widensCache, "Attend/chunks/GQA/fp8", wrongValue},
		{sharesCacheScale, "Attend/chunks/MHA/fp8", wrongValue},
		{cacheOverflows, "Attend/saturation/latent", "is NaN"},
		{syncHidesFaults, "misuse/Copy", "no fault was reported"},
		{faultSticks, "misuse/Copy", "not cleared"},
		{runsAfterFault, "misuse/Copy", "followed the fault"},
		{dropsFourthProduct, "MatMul/alike products/bf16", wrongValue},
		{kernelByPrompt, "MatMul/prompt/mxfp4", batchBits},
		{mixesOneTile, "MixExperts/prompt/bf16", wrongValue},
		{mixesOneWarp, "MixExperts/few of many", wrongValue},
		{mixClampsIDs, "misuse/MixExperts/ids", "no fault was reported"},
		{attendsOneTile, "Attend/real heads/64 latent", passBits},
		{recallIgnoresScale, "Recall/fp8", "in the cache"},
		{recallsFirstLayer, "Recall/bf16", "in the cache"},
		{recallsFirstLayer, "misuse/Recall", "no fault was reported"},
		{widensCache, "Recall/f16", "in the cache"},
		{ignoresCopy, "Load/copy/bf16", placeBits},
		{ignoresCopy, "Load/copy/mxfp4", placeBits},
		{ignoresCopy, "Load/copy/vector", placeBits},
		{sharesGlobalScale, "Load/copy/nvfp4 divided", placeBits},
		{codesIgnorePitch, "Load/pitch/f16", placeBits},
		{codesIgnorePitch, "Load/pitch/packed to int4", placeBits},
		{codesIgnorePitch, "Load/copy/fp8 by row", placeBits},
		{scalesIgnorePitch, "Load/pitch/fp8 by block", placeBits},
		{scalesIgnorePitch, "Load/pitch/mxfp4", placeBits},
		{zerosIgnorePitch, "Load/pitch/int4 by 32 with zeros", placeBits},
		{kernelByPitch, "Load/pitch/f32", placeBits},
		{sumsBackwards, "Sum/set", orderBits},
		{sumsOntoDst, "Sum/accumulate", orderBits},
		{ignoresAccumulate, "Sum/accumulate", orderBits},
		{skipsEmptySum, "Sum/set", "is NaN"},
		{sumDropsRemainder, "misuse/Sum", "no fault was reported"},
		{replacesAbsent, "MixExperts/absent/bf16", wrongValue},
		{multipliesAbsent, "MixExperts/absent/mxfp4", "is NaN"},
		{acceptsAllAbsent, "misuse/NewExperts", "only absent experts"},
		{mixClampsIDs, "misuse/MixExperts/ids of absent experts", "no fault was reported"},
	} {
		t.Run(string(test.defect), func(t *testing.T) {
			b := &faulty{Backend: correct(t), defects: []defect{test.defect}}
			require.ErrorContains(t, checkOnly(t, b, test.part, false), test.complaint)
			b = &faulty{Backend: newRounding(correct(t)), defects: b.defects}
			require.ErrorContains(t, checkOnly(t, b, test.part, true), test.complaint, "on matrix units")
		})
	}
}

func TestMatrixUnitsPass(t *testing.T) {
	t.Parallel()
	b := newRounding(correct(t))
	require.NoError(t, Check(t.Context(), b, Options{MatrixUnits: true, Only: effort.Pattern(t, Parts(b))}))
}

func TestEachArithmeticFailsTheOther(t *testing.T) {
	for _, part := range []string{"MatMul/bf16", "MatMul/int8", "MatMul/packed/mxfp4", "MatMulHeads/plain/f32", "MixExperts/bf16"} {
		require.ErrorContains(t, checkOnly(t, newRounding(correct(t)), part, false), wrongValue, part)
		require.ErrorContains(t, checkOnly(t, correct(t), part, true), wrongValue, part)
	}
	for _, part := range []string{"Attend/chunks/MHA/f16", "Attend/chunks/GQA/bf16", "Attend/chunks/latent/fp8"} {
		require.ErrorContains(t, checkOnly(t, newRounding(correct(t)), part, false), wrongValue, part)
	}
}

func TestCheckCatchesWrongRounding(t *testing.T) {
	for _, test := range []struct {
		defect          defect
		part, complaint string
	}{
		{truncatesInputs, "MatMul/bf16", wrongValue},
		{truncatesInputs, "MatMulHeads/packed/nvfp4 divided", wrongValue},
		{truncatesInputs, "MixExperts/mxfp4", wrongValue},
		{truncatesHidden, "MixExperts/bf16", wrongValue},
		{truncatesSoftmax, "Attend/chunks/MHA/bf16", wrongValue},
		{roundsBeforeRule, "MatMul/activations", wrongValue},
		{roundsPackedWeights, "MatMul/packed/int4 by 128", wrongValue},
		{roundsPackedWeights, "MixExperts/fp8 by block", wrongValue},
		{headsRoundAnyWeight, "MatMulHeads/plain/f16", wrongValue},
		{headsTruncateWeights, "MatMulHeads/packed/fp8 by block", wrongValue},
		{attendsInBF16, "Attend/chunks/GQA/f16", wrongValue},
		{attendsInBF16, "Attend/chunks/latent/fp8", wrongValue},
		{attendsInBF16, "Attend/chunks/MHA/f32", wrongValue},
		{splitsByPass, "Attend/long context/GQA/bf16", passBits},
	} {
		t.Run(string(test.defect), func(t *testing.T) {
			require.ErrorContains(t, checkOnly(t, newRounding(correct(t), test.defect), test.part, true), test.complaint)
		})
	}
}

func TestAllThatAutoPermitsPasses(t *testing.T) {
	t.Parallel()
	b := newRounding(correct(t), takesAuto)
	auto := slices.DeleteFunc(Parts(b), func(part string) bool { return !strings.Contains(part, "/auto/") })
	require.NoError(t, Check(t.Context(), b, Options{Only: effort.Pattern(t, auto)}))
}

func TestCheckCatchesWhatAutoForbids(t *testing.T) {
	for _, test := range []struct {
		defect          defect
		part, complaint string
	}{
		{autoUnasked, "MatMul/bf16", wrongValue},
		{autoUnasked, "Attend/chunks/MHA/bf16", wrongValue},
		{autoInAnyFormat, "MatMul/auto/f16", wrongValue},
		{autoInAnyFormat, "Attend/auto/chunks/GQA/f32", wrongValue},
		{autoInHeads, "MatMulHeads/auto/plain/bf16", wrongValue},
		{truncatesInputs, "MatMul/auto/bf16", wrongValue},
		{truncatesInputs, "MatMul/auto/packed/fp8 by block", wrongValue},
		{int8ForBF16, "MatMul/auto/bf16", wrongValue},
		{int8ByRow, "MatMul/auto/packed/mxfp4", wrongValue},
		{autoOnlyInPrompt, "MatMul/auto/packed/nvfp4 divided", batchBits},
		{ignoresZeros, "MixExperts/auto/int4 by 32 with zeros", wrongValue},
		{mixByBatch, "MixExperts/auto/mxfp4", batchBits},
		{fp8Queries, "Attend/auto/chunks/GQA/bf16", wrongValue},
		{treeAsChain, "Attend/auto/tree/latent/f16", wrongValue},
		{splitsByPass, "Attend/auto/long context", passBits},
	} {
		t.Run(string(test.defect), func(t *testing.T) {
			b := &faulty{Backend: newRounding(correct(t), takesAuto, test.defect), defects: []defect{test.defect}}
			require.ErrorContains(t, checkOnly(t, b, test.part, false), test.complaint)
		})
	}
}

func TestOnlyChoosesPartsAndReportHearsOfEach(t *testing.T) {
	b, failed := &faulty{Backend: correct(t), defects: []defect{alwaysHalves}}, map[string]bool{}
	err := Check(t.Context(), b, Options{Only: "^(Rotate|Free)", Report: func(part string, err error) {
		require.Contains(t, Parts(b), part)
		failed[part] = err != nil
	}})
	require.ErrorContains(t, err, "Rotate/adjacent")
	require.Equal(t, map[string]bool{"Free": false, "Rotate/halves": false, "Rotate/adjacent": true}, failed)

	require.ErrorContains(t, Check(t.Context(), b, Options{Only: "^Pick"}), "no part")
	require.ErrorContains(t, Check(t.Context(), b, Options{Only: "("}), "regexp")
}

func TestCheckReportsEachFailingPartAndNoOther(t *testing.T) {
	t.Parallel()
	b := &faulty{Backend: correct(t), defects: []defect{swiGLUSwaps, alwaysHalves, gatherPanics}}
	err := Check(t.Context(), b, Options{Only: "SwiGLU|Rotate|Gather|" + effort.Pattern(t, Parts(b))})
	require.Error(t, err)
	var failed []string
	for line := range strings.Lines(err.Error()) {
		name, _, _ := strings.Cut(line, " (")
		failed = append(failed, name)
	}
	require.Equal(t, []string{"SwiGLU/separate", "SwiGLU/in place", "Rotate/adjacent", "misuse/Gather"}, failed)
}

func TestCheckPassesAnAsynchronousBackend(t *testing.T) {
	t.Parallel()
	b := &queue{Backend: correct(t)}
	require.NoError(t, Check(t.Context(), b, Options{Only: effort.Pattern(t, Parts(b))}))
}

func TestCheckCatchesKeptHostSlices(t *testing.T) {
	for operation, part := range map[string]string{
		"Write": "Write", "Embed": "Embed/f32", "Gather": "Gather",
		"MatMul": "MatMul/several", "MoveSlots": "Attend/MoveSlots/MHA/f32",
	} {
		require.ErrorContains(t, checkOnly(t, &queue{Backend: correct(t), keeps: operation}, part, false), part)
	}
}

// cancelling ends the check at its first Gather.
type cancelling struct {
	backend.Backend
	cancel func()
	calls  int
}

func (c *cancelling) Gather(dst, src tensor, rows []int) {
	c.calls++
	c.cancel()
	c.Backend.Gather(dst, src, rows)
}

func TestCheckStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b := &cancelling{Backend: correct(t), cancel: cancel}
	require.Equal(t, context.Canceled, Check(ctx, b, Options{}))
	require.Equal(t, 1, b.calls)
	require.NoError(t, b.Sync(t.Context()))
}
