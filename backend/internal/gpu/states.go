package gpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/fault"
)

// states claims memory for a state or a record, in all its layers, at first use. delta.cuh says how they lie.
type states struct {
	resourceBase
	backend.StateLayout
	shape          kernels.StateShape
	slots, records map[int]kernels.Ptr[float32]
}

// NewStates implements [backend.Recurrent].
func (b *Backend) NewStates(layout backend.StateLayout) (backend.States, error) {
	const chunkFloats = 4
	if err := cmp.Or(b.failure, layout.Check()); err != nil {
		return nil, b.named(err)
	}
	if max(layout.KeyDim, layout.ValueDim) > kernels.MostStateDim || layout.Taps > kernels.MostTaps || layout.Heads > mostGridY {
		return nil, b.named(fault.Unsupported("the state layout %+v; the limits are %d keys or values, %d taps and %d heads",
			layout, kernels.MostStateDim, kernels.MostTaps, mostGridY))
	}
	keys, values := roundUp(layout.KeyDim, chunkFloats), roundUp(layout.ValueDim, chunkFloats)
	return &states{
		resourceBase: resourceBase{owner: b}, StateLayout: layout, slots: make(map[int]kernels.Ptr[float32]), records: make(map[int]kernels.Ptr[float32]),
		shape: kernels.StateShape{
			Heads: int32(layout.Heads), KeyDim: int32(layout.KeyDim), ValueDim: int32(layout.ValueDim), Taps: int32(layout.Taps),
			PaddedKeys: int32(keys), PaddedValues: int32(values),
			StateValues:   int32(layout.ValueDim*keys + roundUp((layout.Taps-1)*layout.Channels(), chunkFloats)),
			RecordValues:  int32(2*keys + values + roundUp(layout.Channels(), chunkFloats)),
			ScratchValues: int32(3*keys + values + chunkFloats),
		},
	}, nil
}

// state and record return 0 for [backend.NoSlot]. They record a fault if there is no room.
func (s *states) state(slot int) kernels.Ptr[float32] {
	return s.claim(s.slots, slot, s.shape.StateValues)
}

func (s *states) record(slot int) kernels.Ptr[float32] {
	return s.claim(s.records, slot, s.shape.RecordValues)
}

func (s *states) claim(table map[int]kernels.Ptr[float32], slot int, partValues int32) kernels.Ptr[float32] {
	if b := s.owner; slot != backend.NoSlot && table[slot] == 0 && b.ok() {
		if address, err := s.take(floatBytes * s.Layers * s.Heads * int(partValues)); b.fail(err) {
			table[slot] = kernels.Ptr[float32](address)
		}
	}
	return table[slot]
}

// window returns the rows of a state's window, oldest first.
func (s *states) window(slot int) []kernels.StateRow {
	rows, state := make([]kernels.StateRow, s.Taps-1), s.state(slot)
	for i := range rows {
		if rows[i].Token = noToken; state != 0 {
			rows[i] = storedRow(state, s.ValueDim*int(s.shape.PaddedKeys)+i*s.Channels(), s.shape.StateValues)
		}
	}
	return rows
}

// recordedRow returns a record's row for the window.
func (s *states) recordedRow(slot int) kernels.StateRow {
	return storedRow(s.record(slot), int(2*s.shape.PaddedKeys+s.shape.PaddedValues), s.shape.RecordValues)
}

func storedRow(slot kernels.Ptr[float32], offset int, stride int32) kernels.StateRow {
	return kernels.StateRow{Values: slot + kernels.Ptr[float32](floatBytes*offset), Stride: stride, Token: noToken}
}

func (s *states) inLayer(layer int) kernels.StateShape {
	shape := s.shape
	shape.FirstPart = int64(layer * s.Heads)
	return shape
}

// RecallState implements [backend.Recurrent].
func (b *Backend) RecallState(dst backend.Tensor, resource backend.States, layer, slot int) {
	const threads = 256
	d, s := b.view(dst), held[states](b, resource)
	fits := d.rows == s.Heads && d.cols == s.HeadValues() && layer >= 0 && layer < s.Layers && slot >= 0 && slot < backend.MaxSlots
	if !b.require(fits, "in RecallState, the shape, the layer or the slot does not fit the states") {
		return
	}
	if state := s.state(slot); b.ok() {
		launch(b, kernels.RecallState, shape{x: ceilDiv(d.cols, threads), y: s.Heads, threads: threads},
			kernels.RecallStateArgs{Shape: s.inLayer(layer), Dst: d.View, State: state})
	}
}
