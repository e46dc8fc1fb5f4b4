package gpu

import (
	"fmt"

	"github.com/eaglet/eaglet/backend/op"
)

// Ops implements [op.Runner].
func (b *Backend) Ops() []op.Op {
	return []op.Op{
		op.LatentAttend{},
		op.Lookup{},
		op.Mixture{},
		op.Scale{},
		op.SumNorm{},
		op.WindowAttend{},
	}
}

// RunOp implements [op.Runner].
func (b *Backend) RunOp(o op.Op) {
	switch o := o.(type) {
	case op.LatentAttend:
		b.latentAttend(o)
	case op.Lookup:
		b.lookup(o)
	case op.Mixture:
		b.runMixture(o)
	case op.Scale:
		b.scale(o)
	case op.SumNorm:
		b.sumNorm(o)
	case op.WindowAttend:
		b.attend("WindowAttend", o)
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
	return err == nil || b.fail(fmt.Errorf("%s: %w", name, err))
}
