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
	if lookup, ok := o.(op.Lookup); ok && held[weight](g, lookup.Table).use == gathered {
		g.lookUpGathered(lookup)
		return
	}
	if mix, ok := o.(op.GeneralExperts); ok {
		if g.valid(mix.Dst, mix.X) && g.validOp(mix, op.Sizes{}) {
			g.mixExperts(mix)
		}
		return
	}
	call := g.operandsOf(o)
	isTerm, runsWhole := g.sharingOf(o, call)
	if fused, ok := o.(op.Fused); ok && !runsWhole {
		fused.Unfused(g)
		return
	}
	g.require(runsWhole, "the operation takes no weight whose products are summed or gathered")
	stage, ok := g.locateOp(o, call)
	if ok && isTerm {
		call = g.intoPartial(stage, call)
	}
	g.recordFields(stage, opRun, call, code)
}

// sharingOf reports whether each rank's result is a term of a sum, and whether ranks can run the
// operation with no exchange inside it.
func (g *group) sharingOf(o op.Op, call operand.Copy) (isTerm, runsWhole bool) {
	var last []backend.Resource // a mixture ends in products with these, which ranks can sum afterwards
	if m, ok := o.(op.Mixture); ok {
		last = []backend.Resource{m.Experts, m.Shared.Down}
	}
	var summedLast, wholeLast, obstacle bool
	note := func(resource backend.Resource, isSummed bool) {
		if slices.Contains(last, resource) {
			summedLast, wholeLast = summedLast || isSummed, wholeLast || !isSummed
		} else if isSummed {
			obstacle = true
		}
	}
	for _, field := range call.Operands {
		switch v := field.Value.(type) {
		case *backend.Weight:
			if *v != nil {
				w := held[weight](g, *v)
				note(w, w.use == summed)
				obstacle = obstacle || w.use != alone && w.use != summed
			}
		case *backend.Experts: // a rank without any has no list to give its backend
			list := held[expertList](g, *v)
			note(list, list.summed)
			obstacle = obstacle || list.summed && list.exact || slices.Contains(list.bytes, 0)
		case *backend.CacheLayer: // a cache without stages has its layers wherever Store puts them
			obstacle = obstacle || field.Written && g.lastStage() > 0 && held[cache](g, v.Cache).counts == nil
		}
	}
	mixed := summedLast && wholeLast
	return summedLast, !obstacle && !mixed
}

// locateOp checks an operation, and returns its stage. The cache layer in call gets its number there.
func (g *group) locateOp(o op.Op, call operand.Copy) (stage int, ok bool) {
	tensors := sourcesFirst(call)
	stage, sizes := g.home(tensors...), op.Sizes{}
	for _, field := range call.Operands {
		if w, ok := field.Value.(*backend.Weight); ok && (*w != nil || !field.Optional) {
			stage = held[weight](g, *w).stage
		}
	}
	for _, layer := range operand.All[backend.CacheLayer](call) {
		sizes.Cache, sizes.Tokens = held[cache](g, layer.Cache).layout, held[batchPlan](g, layer.Plan).tokens
		stage = g.localize(layer)
		g.countAttention(stage, *layer, windowOf(o))
	}
	return stage, g.valid(tensors...) && g.validOp(o, sizes)
}

// validOp records the error of an operation's Validate, and reports whether there was none. The operands must have
// been looked up first.
func (g *group) validOp(o op.Op, sizes op.Sizes) bool {
	err := o.Validate(sizes)
	return err == nil || g.fail(fmt.Errorf("in %T, %w", o, err))
}

// intoPartial returns call, which is a mixture, with the ranks' partial sum as its destination.
func (g *group) intoPartial(stage int, call operand.Copy) operand.Copy {
	for _, t := range call.Tensors() {
		if !t.Written {
			g.bring(stage, *t.Tensor, false)
		}
	}
	m := call.Op().(op.Mixture)
	terms, fresh := g.partial(stage, m.Dst, m.Accumulate)
	m.Dst, m.Accumulate = terms, !fresh
	return g.operandsOf(m)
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

// recordFields records an operation whose arguments are first, and then the fields of a struct. It counts each weight
// as read whole, unless the weight is sparse.
func (g *group) recordFields(stage int, code opcode, call operand.Copy, first ...any) {
	operands := append(make([]any, 0, 16), first...)
	for _, o := range call.Operands {
		value := reflect.ValueOf(o.Value).Elem().Interface()
		switch v := o.Value.(type) {
		case *backend.Tensor:
			if o.Written {
				value = written(*v)
			}
		case *backend.Weight:
			if value = none; *v != nil || !o.Optional {
				w := held[weight](g, *v)
				g.require(w.stage == stage, "the weights of one operation are on different stages")
				if value = w.id; !o.Sparse {
					g.countRead(stage, w.bytes, 1)
				}
			}
		case *backend.Rotary:
			if value = none; *v != nil || !o.Optional {
				value = held[handle](g, *v).id
			}
		case *backend.Experts:
			list := held[expertList](g, *v)
			g.require(list.stage == stage, "the weights of one operation are on different stages")
			value = list.id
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
		case *backend.Rotary:
			*v = w.resource()
		case *backend.Experts:
			*v = w.resource()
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
