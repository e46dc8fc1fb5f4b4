package backendtest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
)

// What a report says about each kind of fault.
const (
	wrongValue = "the reference has"
	wantsNaN   = "the reference has NaN"
	batchBits  = "in the whole batch"
	passBits   = "in an earlier pass"
	strayWrite = "outside the destination"
)

func correct(t *testing.T) backend.Backend {
	b, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// checkOnly runs the parts whose names start with prefix, which is quicker than all.
func checkOnly(t *testing.T, b backend.Backend, prefix string) error {
	parts := slices.DeleteFunc(allParts(), func(p part) bool { return !strings.HasPrefix(p.name, prefix) })
	require.NotEmpty(t, parts)
	return checkParts(t.Context(), b, parts)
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
	} {
		t.Run(string(test.defect), func(t *testing.T) {
			b := &faulty{Backend: correct(t), defects: []defect{test.defect}}
			require.ErrorContains(t, checkOnly(t, b, test.part), test.complaint)
		})
	}
}

func TestCheckReportsEachFailingPartAndNoOther(t *testing.T) {
	err := Check(t.Context(), &faulty{Backend: correct(t), defects: []defect{swiGLUSwaps, alwaysHalves, gatherPanics}})
	require.Error(t, err)
	var failed []string
	for line := range strings.Lines(err.Error()) {
		name, _, _ := strings.Cut(line, " (")
		failed = append(failed, name)
	}
	require.Equal(t, []string{"SwiGLU/separate", "SwiGLU/in place", "Rotate/adjacent", "misuse/Gather"}, failed)
}

func TestCheckPassesAnAsynchronousBackend(t *testing.T) {
	require.NoError(t, Check(t.Context(), &queue{Backend: correct(t)}))
}

func TestCheckCatchesKeptHostSlices(t *testing.T) {
	for operation, part := range map[string]string{
		"Write": "Write", "Embed": "Embed/f32", "Gather": "Gather",
		"MatMul": "MatMul/several", "MoveSlots": "Attend/MoveSlots/MHA/f32",
	} {
		require.ErrorContains(t, checkOnly(t, &queue{Backend: correct(t), keeps: operation}, part), part)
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
	require.Equal(t, context.Canceled, Check(ctx, b))
	require.Equal(t, 1, b.calls)
	require.NoError(t, b.Sync(t.Context()))
}
