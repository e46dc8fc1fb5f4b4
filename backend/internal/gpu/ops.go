package gpu

import (
	"fmt"

	"github.com/eaglet/eaglet/backend/op"
)

// Ops implements [op.Runner].
func (b *Backend) Ops() []op.Op {
	return append(op.All(), op.LatentAttend{}, op.Mixture{}, op.StoreHeads{}, op.SumNorm{})
}

// RunOp implements [op.Runner].
func (b *Backend) RunOp(o op.Op) {
	switch o := o.(type) {
	case op.Activate:
		b.activate(o)
	case op.Attention:
		b.attend("Attention", o)
	case op.Convolve:
		b.convolve(o)
	case op.GELU:
		b.gelu(o)
	case op.KeepTop:
		b.keepTop(o)
	case op.LayerNorm:
		b.layerNorm(o)
	case op.LatentAttend:
		b.latentAttend(o)
	case op.Lookup:
		b.lookup(o)
	case op.GeneralExperts:
		b.mixExperts(o)
	case op.MixResiduals:
		b.mixResiduals(o)
	case op.Mixture:
		b.runMixture(o)
	case op.Rescore:
		b.rescore(o)
	case op.Scale:
		b.scale(o)
	case op.SigmoidGate:
		b.sigmoidGate(o)
	case op.SoftCap:
		b.softCap(o)
	case op.StoreHeads:
		b.storeHeads(o)
	case op.SumNorm:
		b.sumNorm(o)
	case op.Turn:
		b.turn(o)
	default:
		b.fail(op.Check(b, o))
	}
}

// valid is require for an operation's own check. Its operands must have been looked up first.
func (b *Backend) valid(name string, o op.Op, sizes op.Sizes) bool {
	if !b.ok() {
		return false
	}
	err := o.Validate(sizes)
	return err == nil || b.fail(fmt.Errorf("in %s, %w", name, err))
}
