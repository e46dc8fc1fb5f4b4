package parallel

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// written marks a tensor that an operation changes.
type written backend.Tensor

// record adds an operation to a stage's program, after bringing its tensors there, and reports
// whether there has been no fault. Each operand has one of the types below: a resource goes by its
// number, and a cache layer must have been localized.
func (g *group) record(stage int, code opcode, operands ...any) bool {
	args := make([]int, 0, 32)
	tensor := func(t backend.Tensor, writing bool) {
		if args = appendTensor(args, t); g.valid(t) {
			g.bring(stage, t, writing)
		}
	}
	for _, o := range operands {
		switch o := o.(type) {
		case backend.Tensor:
			tensor(o, false)
		case written:
			tensor(backend.Tensor(o), true)
		case backend.CacheLayer:
			args = append(args, held[cache](g, o.Cache).id, o.Layer, held[batchPlan](g, o.Plan).id, bitsOf(o.KeyScale), bitsOf(o.ValueScale))
		case int:
			args = append(args, o)
		case float32:
			args = append(args, bitsOf(o))
		case bool:
			args = append(args, flag(o))
		case []int:
			args = append(args, o...)
		case *payload:
			args = append(args, g.programs[stage].add(o))
		}
	}
	if g.err == nil {
		g.emit(stage, code, args...)
	}
	return g.err == nil
}

// appendTensor adds the arguments that stand for a tensor, which may be a zero one.
func appendTensor(args []int, t backend.Tensor) []int {
	id := none
	if b, ok := t.Buffer.(*buffer); ok {
		id = b.id
	}
	return append(args, id, t.Offset, t.Rows, t.Cols, t.Stride)
}

// emit adds an operation even after a fault. That is needed for those that make or free a resource.
func (g *group) emit(stage int, code opcode, args ...int) {
	p := &g.programs[stage]
	p.Code = append(append(p.Code, int(code)), args...)
}

// emitOn is emit on some stages, with e as the last argument.
func (g *group) emitOn(on stages, code opcode, e payload, args ...int) {
	for stage := range on.each() {
		g.emit(stage, code, append(args, g.programs[stage].add(&e))...)
	}
}

func (g *group) hasWork() bool {
	return slices.ContainsFunc(g.programs, func(p program) bool { return len(p.Code) > 0 })
}
