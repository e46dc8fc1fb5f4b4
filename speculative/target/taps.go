package target

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
)

// A tap is a hidden state that a sequence returns; see [speculative.SequenceOptions].
type tap struct {
	layer int
	mixed bool
}

func tapsOf(opts speculative.SequenceOptions) (taps []tap) {
	for _, layer := range opts.Taps {
		taps = append(taps, tap{layer, opts.MixedTaps})
	}
	return taps
}

// taps lists the layer inputs that any member of the piece wants. atEnd reports whether a member also wants a state
// after the last layer.
func (p piece) taps(layers int) (inner []tap, atEnd bool) {
	for _, s := range p.members {
		for _, t := range s.taps {
			if atEnd = atEnd || t.layer >= layers; t.layer < layers && !slices.Contains(inner, t) {
				inner = append(inner, t)
			}
		}
	}
	return inner, atEnd
}

// readTap copies a tap to dst, from the residual stream as it is about to enter the tap's layer.
func (m *Model) readTap(dst, residual backend.Tensor, t tap) {
	if m.mixing != nil {
		m.mixing.Tap(dst, residual, t.layer, t.mixed)
	} else {
		m.weights.Backend.Copy(dst, residual)
	}
}
