package cpu

import (
	"fmt"

	"github.com/eaglet/eaglet/backend/op"
)

var _ op.Runner = (*Backend)(nil)

// Ops implements [op.Runner].
func (b *Backend) Ops() []op.Op { return op.All() }

// RunOp implements [op.Runner].
func (b *Backend) RunOp(o op.Op) {
	switch o := o.(type) {
	case op.Activate:
		b.activate(o)
	case op.Attention:
		b.attend("Attention", o)
	case op.Convolve:
		b.convolveBlocks(o)
	case op.GELU:
		b.gelu(o)
	case op.KeepTop:
		b.keepTop(o)
	case op.LayerNorm:
		b.layerNorm(o)
	case op.Lookup:
		b.lookup(o)
	case op.MixResiduals:
		b.mixResiduals(o)
	case op.GeneralExperts:
		b.mixExperts(o)
	case op.Rescore:
		b.rescore(o)
	case op.Scale:
		b.scale(o)
	case op.SigmoidGate:
		b.applyGate(o)
	case op.SoftCap:
		b.softCap(o)
	case op.Turn:
		b.turn(o)
	default:
		b.Fail(op.Check(b, o))
	}
}

// validated records the fault that an operation's Validate found, and reports whether it may go on.
func (b *Backend) validated(name string, err error) bool {
	if err != nil {
		b.Fail(fmt.Errorf("in %s, %w", name, err))
	}
	return b.err == nil
}
