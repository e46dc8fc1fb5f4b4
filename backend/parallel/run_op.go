package parallel

import (
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/operand"
	"github.com/eaglet/eaglet/backend/op"
)

// This file carries any operation of package op to the ranks, by its operands alone.

var _ op.Runner = (*group)(nil)

func opsOf(b backend.Backend) []op.Op {
	if r, ok := b.(op.Runner); ok {
		return r.Ops()
	}
	return nil
}

// codeOf names an operation in a program. It covers the names of the operands too, so that
// ranks from different builds cannot mistake each other's.
func codeOf(zero op.Op) int { return int(crc32.ChecksumIEEE(fmt.Appendf(nil, "%#v", zero))) }

// offer takes those of rank 0's operations that every rank has.
func (g *group) offer(ops []op.Op) {
	g.opCodes = make(map[reflect.Type]int)
	for _, o := range ops {
		code := codeOf(o)
		if g.Dry() || !slices.ContainsFunc(g.devices, func(d device) bool { return !slices.Contains(d.Ops, code) }) {
			g.ops, g.opCodes[reflect.TypeOf(o)] = append(g.ops, o), code
		}
	}
}

func (g *group) Ops() []op.Op { return slices.Clone(g.ops) }

// RunOp runs an operation on each rank of one stage, with that rank's slices. The stage is that
// of its cache layer, or else of its weights, or else of its sources.
func (g *group) RunOp(o op.Op) {
	code, ok := g.opCodes[reflect.TypeOf(o)]
	if !ok {
		g.fail(op.Check(g, o))
		return
	}
	call := g.operandsOf(o)
	tensors := sourcesFirst(call)
	stage, sizes := g.home(tensors...), op.Sizes{}
	for _, w := range operand.All[backend.Weight](call) {
		stage = g.local(*w).stage
	}
	if layers := operand.All[backend.CacheLayer](call); len(layers) > 0 {
		sizes.Cache, sizes.Tokens = held[cache](g, layers[0].Cache).layout, held[batchPlan](g, layers[0].Plan).tokens
		stage = g.localize(layers[0])
		g.countAttention(stage, *layers[0], windowOf(o))
	}
	if !g.valid(tensors...) {
		return
	}
	if err := o.Validate(sizes); err != nil {
		g.fail(fmt.Errorf("parallel: %T: %w", o, err))
	}
	g.recordFields(stage, opRun, call, code)
}

func windowOf(o op.Op) int {
	if windowed, ok := o.(op.Windowed); ok {
		return windowed.WindowTokens()
	}
	return 0
}

func sourcesFirst(call operand.Copy) (tensors []backend.Tensor) {
	var destinations []backend.Tensor
	for _, t := range call.Tensors() {
		if t.Written {
			destinations = append(destinations, *t.Tensor)
		} else {
			tensors = append(tensors, *t.Tensor)
		}
	}
	return append(tensors, destinations...)
}

// operandsOf records a fault if a struct has a field that cannot be carried.
func (g *group) operandsOf(fields any) operand.Copy {
	call, err := operand.CopyOf(fields)
	g.fail(err)
	return call
}

// recordFields is record for a number and then the fields of a struct. It counts each weight as read whole.
func (g *group) recordFields(stage int, code opcode, call operand.Copy, number int) {
	operands := append(make([]any, 0, 16), number)
	for _, o := range call.Operands {
		value := reflect.ValueOf(o.Value).Elem().Interface()
		if t, ok := value.(backend.Tensor); ok && o.Written {
			value = written(t)
		} else if w, ok := o.Value.(*backend.Weight); ok {
			value = g.optional(stage, *w)
			g.countRead(stage, g.local(*w).bytes, 1)
		}
		operands = append(operands, value)
	}
	g.record(stage, code, operands...)
}

// fields reads what recordFields wrote of a struct like zero.
func (w *worker) fields(zero any) any {
	call, _ := operand.CopyOf(zero) // rank 0 has copied one of this type
	for _, o := range call.Operands {
		switch v := o.Value.(type) {
		case *backend.Tensor:
			*v = w.tensor()
		case *backend.CacheLayer:
			*v = w.cacheLayer()
		case *backend.Weight:
			*v = w.weight()
		case *int:
			*v = w.int()
		case *float32:
			*v = w.float()
		case *bool:
			*v = w.flag()
		}
	}
	return call.Op()
}
