package gpu

import (
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

var _ backend.VariantRecurrent = (*Backend)(nil)

// DeltaVariants implements [backend.VariantRecurrent].
func (b *Backend) DeltaVariants(resource backend.States) bool {
	_, own := resource.(*states)
	return own
}

// Recur implements [backend.Recurrent]. Only the second of its three launches takes tokens in turn.
func (b *Backend) Recur(plan backend.Plan, layer int, dst backend.Tensor, in backend.DeltaInputs, weights backend.DeltaWeights) {
	p := held[statePlan](b, plan)
	if !b.ok() {
		return
	}
	s := held[states](b, p.states)
	if !b.require(layer >= 0 && layer < s.Layers, "a layer is outside the states") {
		return
	}
	variant := weights.Variant
	if err := variant.Check(s.StateLayout); err != nil {
		b.fail(fmt.Errorf("in Recur, %w", err))
		return
	}
	use, values := throughPlan(b, p, s, (*Backend).sendScripts), s.Heads*s.ValueDim
	keys, decays := variant.Columns(s.StateLayout)
	rowsOf := func(t backend.Tensor, cols int) kernels.View {
		v := b.view(t)
		b.require(v.rows == use.tokens && v.cols == cols, "in Recur, the shapes do not fit the states or the plan")
		return v.View
	}
	args := kernels.DeltaArgs{
		Shape: s.inLayer(layer), Dst: rowsOf(dst, values), Tokens: int32(use.tokens), Epsilon: weights.Epsilon,
		Query: rowsOf(in.Query, keys), Key: rowsOf(in.Key, keys), Value: rowsOf(in.Value, values),
		Decay: rowsOf(in.Decay, decays), Strength: rowsOf(in.Strength, s.Heads), Gate: rowsOf(in.Gate, values),
		QueryTaps: b.vector(weights.QueryTaps, keys*s.Taps), KeyTaps: b.vector(weights.KeyTaps, keys*s.Taps), ValueTaps: b.vector(weights.ValueTaps, values*s.Taps),
		Rate: b.vector(weights.Rate, s.Heads), Bias: b.vector(weights.Bias, decays), Norm: b.vector(weights.Norm, s.ValueDim),
		HeadsPerKey: int32(max(variant.HeadsPerKey, 1)), LogDecayFloor: variant.LogDecayFloor,
		HeadDecay: kernels.FlagOf(variant.HeadDecay), SiLUGate: kernels.FlagOf(variant.SiLUGate),
	}
	scratch, staged := b.borrow(floatBytes*use.tokens*s.Heads*int(s.shape.ScratchValues)), b.borrow(floatBytes*use.savedRows*s.Heads*s.Channels())
	defer b.giveLater(scratch, staged)
	if !b.ok() {
		return
	}
	args.Scratch, args.Staged = kernels.Ptr[float32](scratch.address), kernels.Ptr[float32](staged.address)
	args.Sources, args.Targets, args.Starts, args.Moves = use.sources, use.targets, use.starts, use.moves

	byRow := shape{x: use.tokens + use.savedRows, y: s.Heads, threads: b.threadsFor(max(s.KeyDim, s.ValueDim), kernels.MostStateDim), shared: kernels.ReduceBytes}
	byStrip := shape{x: use.scripts, y: s.Heads, z: ceilDiv(s.ValueDim, kernels.StripCols), threads: kernels.ScanThreads, shared: kernels.ScanBytes}
	launch(b, kernels.PrepareDelta, byRow, args)
	launch(b, kernels.ScanDelta, byStrip, args)
	launchFusible(b, kernels.FinishDelta, byRow, args, fusible{result: b.view(dst), byValue: true})
}
