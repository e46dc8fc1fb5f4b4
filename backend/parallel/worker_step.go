package parallel

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// step runs one operation. Arguments are read in the order in which they are written here.
func (w *worker) step(ctx context.Context, code opcode) error {
	switch b := w.backend; code {
	case opHandshake:
		return w.shakeHands(ctx, w.payload().Handshake)
	case opShutdown:
		w.left = true
	case opJoin:
		w.join(ctx)
	case opSettle:
		return w.settle(true)
	case opAttach:
		w.attach(w.int(), w.payload().Files)
	case opLoad:
		w.load(w.int(), w.payload().Load)
	case opNewExperts:
		w.newExperts(w.int())
	case opNewRotary:
		w.keep(w.int())(b.NewRotary(*w.payload().Table))
	case opNewCache:
		w.keep(w.int())(b.NewCache(*w.payload().Layout))
	case opPlan:
		w.keep(w.int())(b.Plan(w.payload().Batch.unpack(&w.pages)), nil)
	case opNewStates:
		w.keep(w.int())(b.(backend.Recurrent).NewStates(*w.payload().States))
	case opPlanStates:
		w.keep(w.int())(b.(backend.Recurrent).PlanStates(w.resource(), w.payload().Scripts), nil)
	case opRelease:
		if resource := slot(&w.resources, w.int()); *resource != nil {
			(*resource).Release()
			*resource = nil
		}

	case opAlloc:
		buffer := slot(&w.buffers, w.int())
		*buffer = localBuffer{rows: w.int(), cols: w.int(), terms: w.int()}
	case opFree:
		b.Free(w.buffers[w.int()].all)
	case opWrite:
		b.Write(w.tensor(), w.payload().Values)
	case opRead:
		return w.read(ctx, w.tensor())

	case opEmbed:
		b.Embed(w.tensor(), w.weight(), w.list())
	case opGather:
		b.Gather(w.tensor(), w.tensor(), w.list())
	case opCopy:
		b.Copy(w.tensor(), w.tensor())
	case opSum:
		b.Sum(w.tensor(), w.tensor(), w.flag())
	case opRMSNorm:
		b.RMSNorm(w.tensor(), w.tensor(), w.weight(), w.float())
	case opSwiGLU:
		b.SwiGLU(w.tensor(), w.tensor(), w.tensor())
	case opMatMul:
		w.matMul()
	case opMatMulHeads:
		b.MatMulHeads(w.tensor(), w.tensor(), w.weight(), backend.Heads{Count: w.int(), From: w.int(), To: w.int(), Transposed: w.flag()})
	case opRoute:
		b.Route(w.choices(), w.tensor(), w.weight(), *w.payload().Routing)
	case opMixExperts:
		if mix := w.fields(op.GeneralExperts{}).(op.GeneralExperts); mix.Experts != (noExperts{}) {
			op.Run(b, mix)
		}
	case opRotate:
		b.Rotate(w.tensor(), w.resource(), w.resource())
	case opStore:
		b.Store(w.cacheLayer(), w.tensor(), w.tensor())
	case opRecall:
		b.Recall(w.tensor(), w.cacheLayer())
	case opAttend:
		b.Attend(w.cacheLayer(), w.tensor(), w.tensor(), w.float())
	case opMoveSlots:
		b.MoveSlots(w.resource(), w.payload().Moves)
	case opRecur:
		plan, r := w.resource(), w.fields(recurrence{}).(recurrence)
		b.(backend.Recurrent).Recur(plan, r.Layer, r.Dst, r.Inputs, r.Weights)
	case opRecallState:
		b.(backend.Recurrent).RecallState(w.tensor(), w.resource(), w.int(), w.int())
	case opPick:
		b.(backend.Picker).Pick(w.tensor(), w.tensor(), w.weight(), w.payload().Rules)
	case opRun:
		op.Run(b, w.fields(w.ops[w.int()]).(op.Op))
	case opKeep:
		w.keep(w.int())(&keptRoutine{*w.payload().Routine}, nil)
	case opRepeat:
		return w.repeat(ctx, w.resource().(*keptRoutine))

	case opSend:
		return w.exchange(ctx, w.handover(), nil)
	case opReceive:
		return w.exchange(ctx, nil, w.handover())
	case opReduce:
		dst, partial := w.tensor(), w.buffer(w.int())
		return w.reduce(ctx, partial, op.SumNorm{Dst: dst, Accumulate: w.flag(), Normed: w.tensor(), Scale: w.weight(), Epsilon: w.float()})
	case opEmbedGathered:
		return w.embedGathered(ctx, w.tensor(), w.part(), w.list())
	case opLookUpOwn:
		dst, ids, table, first := w.tensor(), w.tensor(), w.part(), w.int()
		op.Run(b, op.Lookup{Dst: dst, IDs: ids, Table: table.Weight, First: first + table.Parts[w.index].From})
	case opMatMulGathered:
		dst, x, weight := w.tensor(), w.tensor(), w.part()
		return w.matMulGathered(ctx, x, weight, backend.Product{Dst: dst, Bias: w.weight(), Accumulate: w.flag()})
	default:
		return fmt.Errorf("rank 0 asked for operation %d, which this build lacks", code)
	}
	return nil
}

func (w *worker) choices() backend.Choices {
	return backend.Choices{Experts: w.tensor(), Weights: w.tensor()}
}

func (w *worker) cacheLayer() backend.CacheLayer {
	return backend.CacheLayer{Cache: w.resource(), Layer: w.int(), Plan: w.resource(), KeyScale: w.float(), ValueScale: w.float()}
}

func (w *worker) matMul() {
	x, products := w.tensor(), make([]backend.Product, w.int())
	for i := range products {
		dst, weight := w.tensor(), w.part()
		products[i] = backend.Product{Dst: dst, Weight: weight.Weight, Bias: w.weight(), Accumulate: w.flag()}
		if weight.Use == summed && w.index > 0 { // the sum is to have its bias once
			products[i].Bias = nil
		}
	}
	w.backend.MatMul(x, products...)
}

// noExperts is the list of a rank that holds none.
type noExperts struct{}

func (noExperts) Release() {}

func (w *worker) newExperts(id int) {
	experts := make([]backend.Expert, w.int())
	for i := range experts {
		experts[i] = backend.Expert{Gate: w.weight(), Up: w.weight(), Down: w.weight()}
	}
	if !slices.ContainsFunc(experts, func(e backend.Expert) bool { return e != backend.Expert{} }) {
		w.keep(id)(noExperts{}, nil)
		return
	}
	w.keep(id)(w.backend.NewExperts(experts))
}

// read leaves a tensor in rank 0's host values. The stage's first rank answers for all.
func (w *worker) read(ctx context.Context, src backend.Tensor) error {
	if w.index > 0 {
		return nil
	}
	values := w.hostValues(src.Rows * src.Cols)
	w.waited = true
	if w.note(w.backend.Read(ctx, src, values)); w.Rank() == 0 || len(values) == 0 {
		return nil
	}
	return w.sendValues(0, values)
}
