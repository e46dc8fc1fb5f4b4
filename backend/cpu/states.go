package cpu

import (
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
)

// states keeps each head's matrix as strips of one group of columns, so that a
// token's two passes over a strip are sequential, and meet in the first-level cache.
type states struct {
	ownership
	backend.StateLayout
	slots, records []block
	// paddedValues is ValueDim in whole groups of columns.
	paddedValues int
}

// A headState is one head's part of a state, in one layer.
type headState struct{ matrix, window []float32 }

// A headRecord is the same of a record.
type headRecord struct{ key, decay, correction, input []float32 }

// NewStates implements [backend.Recurrent].
func (b *Backend) NewStates(layout backend.StateLayout) (backend.States, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	if err := layout.Check(); err != nil {
		return nil, err
	}
	return &states{ownership: ownership{b}, StateLayout: layout, paddedValues: roundUp(layout.ValueDim, columnGroup)}, nil
}

func (s *states) Release() { s.releaseWith(slices.Concat(s.slots, s.records)) }

func (s *states) stateValues() int {
	return roundUp(s.KeyDim*s.paddedValues+(s.Taps-1)*s.Channels(), columnGroup)
}

func (s *states) recordValues() int { return 2*s.KeyDim + s.paddedValues + s.Channels() }

// part returns one of a block's equal parts, which count layer by layer and head by head.
func (b block) part(index, values int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(&b.bytes[4*index*values])), values)
}

func (s *states) asState(values []float32) headState {
	size := s.KeyDim * s.paddedValues
	return headState{values[:size], values[size:][:(s.Taps-1)*s.Channels()]}
}

func (s *states) asRecord(values []float32) headRecord {
	keys, input := s.KeyDim, 2*s.KeyDim+s.paddedValues
	return headRecord{values[:keys], values[keys : 2*keys], values[2*keys : input], values[input:][:s.Channels()]}
}

func (s *states) state(slot, part int) headState {
	return s.asState(s.slots[slot].part(part, s.stateValues()))
}

func (s *states) record(slot, part int) headRecord {
	return s.asRecord(s.records[slot].part(part, s.recordValues()))
}

// claimBlock gives a block of a table its memory, or records a fault.
func (b *Backend) claimBlock(table *[]block, index, bytes int) {
	if index >= len(*table) {
		*table = append(*table, make([]block, index+1-len(*table))...)
	}
	if (*table)[index].bytes == nil && b.err == nil {
		(*table)[index], b.err = b.arena.take(bytes)
	}
}

type statePlan struct {
	ownership
	states  *states
	scripts []backend.Script
	// firstRows has each script's first token, and then the number of all.
	firstRows []int
}

// PlanStates implements [backend.Recurrent].
func (b *Backend) PlanStates(resource backend.States, scripts []backend.Script) backend.Plan {
	s := held[states](b, resource)
	if _, err := backend.CheckScripts(scripts); err != nil {
		b.require(false, "in PlanStates, "+err.Error())
	}
	if b.err != nil {
		return new(statePlan)
	}
	p, tokens := &statePlan{ownership: ownership{b}, states: s, firstRows: []int{0}}, 0
	for _, script := range scripts {
		for _, move := range script {
			switch {
			case move.Slot == backend.NoSlot:
			case move.Action == backend.Restore || move.Action == backend.Save:
				b.claimBlock(&s.slots, move.Slot, 4*s.Layers*s.Heads*s.stateValues())
			default:
				b.claimBlock(&s.records, move.Slot, 4*s.Layers*s.Heads*s.recordValues())
			}
			if move.Action == backend.Advance {
				tokens++
			}
		}
		p.scripts, p.firstRows = append(p.scripts, slices.Clone(script)), append(p.firstRows, tokens)
	}
	if b.err != nil {
		return new(statePlan)
	}
	return p
}

// RecallState implements [backend.Recurrent].
func (b *Backend) RecallState(dst backend.Tensor, resource backend.States, layer, slot int) {
	d, s := b.matrix(dst), held[states](b, resource)
	fits := d.rows == s.Heads && d.cols == s.HeadValues() && layer >= 0 && layer < s.Layers && slot >= 0 && slot < backend.MaxSlots
	if !b.require(fits, "in RecallState, the shape, the layer or the slot does not fit the states") {
		return
	}
	b.claimBlock(&s.slots, slot, 4*s.Layers*s.Heads*s.stateValues())
	b.eachRow(d.rows, d.cols, func(_ *worker, head int) {
		saved, row := s.state(slot, layer*s.Heads+head), d.row(head)
		for key := range s.KeyDim {
			for col := 0; col < s.ValueDim; col += columnGroup {
				copy(row[key*s.ValueDim:][col:s.ValueDim], saved.matrix[col*s.KeyDim+key*columnGroup:][:columnGroup])
			}
		}
		copy(row[s.KeyDim*s.ValueDim:], saved.window)
	})
}
