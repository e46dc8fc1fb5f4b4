package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// Convolution describes a pair of causal convolutions, one before a part of a layer and one after it. They run along
// each block of Block rows. Each row's input adjusts the kernels for that row.
type Convolution struct {
	// Kernel names the two base kernels, and Projection the module that gives their adjustments.
	Kernel, Projection string
	// Each Group of the Hidden channels shares an adjustment.
	Hidden, Taps, Group, Block int
}

// A Convolver wraps parts of a layer in a [Convolution].
type Convolver struct {
	backend       backend.Backend
	before, after backend.Weight
	projection    Projection
	deltas, block int
}

// Convolver loads a pair of convolutions. Every rank holds it whole.
func (m Module) Convolver(c Convolution) Convolver {
	w, deltas := m.model, c.Taps*c.Hidden/c.Group
	w.Fail(op.Check(w.Backend, op.Convolve{}))
	kernels := w.Floats(m.Name(c.Kernel), 2, c.Taps, c.Hidden)
	before, after := kernels, kernels
	if !w.Failed() {
		before.Matrix, after.Matrix = kernels.Slice(0, 1), kernels.Slice(1, 2)
	}
	return Convolver{
		backend: w.Backend, before: w.LoadExact(m.place.AsVector(), before), after: w.LoadExact(m.place.AsVector(), after),
		projection: m.WholeProjection(Linear{Name: c.Projection}, 2*deltas, c.Hidden),
		deltas:     deltas, block: c.Block,
	}
}

// Mixer returns inner between the convolutions.
func (c Convolver) Mixer(inner Mixer) Mixer { return convolvedMixer{c, inner} }

// FeedForward returns inner between the convolutions.
func (c Convolver) FeedForward(inner FeedForward) FeedForward { return convolvedFeedForward{c, inner} }

type convolvedMixer struct {
	Convolver
	inner Mixer
}

func (c convolvedMixer) Forward(p *Pass, residual, x backend.Tensor) {
	c.around(residual, x, func(sum, x backend.Tensor) { c.inner.Forward(p, sum, x) })
}

type convolvedFeedForward struct {
	Convolver
	inner FeedForward
}

func (c convolvedFeedForward) Forward(residual, x backend.Tensor) {
	c.around(residual, x, c.inner.Forward)
}

func (c Convolver) around(residual, x backend.Tensor, add func(sum, x backend.Tensor)) {
	b := c.backend
	deltas, input, output := b.Alloc(x.Rows, 2*c.deltas), b.Alloc(x.Rows, x.Cols), b.Alloc(x.Rows, x.Cols)
	defer b.Free(deltas, input, output)
	c.projection.Apply(deltas, x)
	op.Run(b, op.Convolve{Dst: input, Src: x, Deltas: deltas.Columns(0, c.deltas), Kernel: c.before, Block: c.block})
	b.Sum(output, x.Slice(0, 0), false) // which is 0
	add(output, input)
	op.Run(b, op.Convolve{Dst: residual, Src: output, Deltas: deltas.Columns(c.deltas, 2*c.deltas), Kernel: c.after, Block: c.block, Accumulate: true})
}
