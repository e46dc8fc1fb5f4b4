package parallel

import (
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// local returns a weight that each rank uses by itself.
func (g *group) local(resource backend.Weight) *weight {
	w := held[weight](g, resource)
	g.require(w.use == alone, "the operation takes no weight whose products are summed or gathered")
	return w
}

// optional returns the number of a vector that may be nil, and must otherwise be on the stage.
func (g *group) optional(stage int, resource backend.Weight) int {
	if resource == nil {
		return none
	}
	w := g.local(resource)
	g.require(w.stage == stage, "the weights of one operation are on different stages")
	return w.id
}

// stageOf returns the weight's stage or, if the weight is nil, the tensor's.
func (g *group) stageOf(resource backend.Weight, t backend.Tensor) int {
	if w, ok := resource.(*weight); ok && w.heldBy(g) {
		return w.stage
	}
	return g.home(t)
}

func (g *group) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	w, code := held[weight](g, table), opEmbed
	if w.use == gathered {
		code = opEmbedGathered
		g.require(dst.Rows == len(ids) && dst.Cols == w.cols && !slices.ContainsFunc(ids, func(id int) bool { return id < 0 || id >= w.rows }),
			"in Embed, the ids or the shape do not fit the table")
		if _, looksUp := g.opCodes[reflect.TypeFor[op.Lookup]()]; looksUp && g.devices[0].Bounded {
			g.embedByLookup(dst, w, ids)
			return
		}
	} else {
		g.local(table)
	}
	if g.record(w.stage, code, written(dst), w.id, len(ids), ids) {
		g.countEmbedding(w, ids)
	}
}

// embedByLookup moves more bytes than gathering each rank's rows, but the same for any ids, which a card's graphs need.
func (g *group) embedByLookup(dst backend.Tensor, table *weight, ids []int) {
	column, values := g.Alloc(len(ids), 1), make([]float32, len(ids))
	defer g.Free(column)
	for i, id := range ids {
		values[i] = float32(id)
	}
	g.record(table.stage, opWrite, written(column), &payload{Values: values})
	g.lookUpGathered(op.Lookup{Dst: dst, IDs: column, Table: table})
}

// lookUpGathered sums what each rank finds among its own rows.
func (g *group) lookUpGathered(o op.Lookup) {
	if !g.valid(o.Dst, o.IDs) || !g.validOp(o, op.Sizes{}) {
		return
	}
	w := o.Table.(*weight)
	g.bring(w.stage, o.IDs, false)
	terms, _ := g.partial(w.stage, o.Dst, false)
	g.record(w.stage, opLookUpOwn, written(terms), o.IDs, w.id, o.First)
}

func (g *group) Gather(dst, src backend.Tensor, rows []int) {
	g.record(g.home(src, dst), opGather, written(dst), src, len(rows), rows)
}

func (g *group) Copy(dst, src backend.Tensor) {
	g.record(g.home(src, dst), opCopy, written(dst), src)
}

func (g *group) Sum(dst, parts backend.Tensor, accumulate bool) {
	g.record(g.home(parts, dst), opSum, written(dst), parts, accumulate)
}

func (g *group) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	w := g.local(scale)
	if b, ok := src.Buffer.(*buffer); g.valid(dst, src) && ok && b.pending != nil && b.pending.dst == src && b.pending.stage == w.stage {
		g.reduce(b, dst, w.id, epsilon)
	} else {
		g.record(w.stage, opRMSNorm, written(dst), src, w.id, epsilon)
	}
	g.countRead(w.stage, w.bytes, 1)
}

func (g *group) SwiGLU(dst, gate, up backend.Tensor) {
	g.record(g.home(gate, up), opSwiGLU, written(dst), gate, up)
}

// A product is a checked [backend.Product].
type product struct {
	dst        backend.Tensor
	weight     *weight
	bias       int
	accumulate bool
}

func (g *group) MatMul(x backend.Tensor, requested ...backend.Product) {
	stage, products := g.home(x), make([]product, 0, len(requested))
	for i, r := range requested {
		w := held[weight](g, r.Weight)
		if i == 0 {
			stage = w.stage
		}
		g.require(w.stage == stage && w.use != apart, "in MatMul, the weights are on different stages, or one is a routed expert's")
		g.require(x.Cols == w.cols && r.Dst.Rows == x.Rows && r.Dst.Cols == w.rows, "in MatMul, the shapes do not fit the weight")
		g.valid(r.Dst)
		products = append(products, product{r.Dst, w, g.optional(stage, r.Bias), r.Accumulate})
	}
	if !g.valid(x) {
		return
	}
	together := products[:0]
	for _, p := range products {
		switch g.countRead(stage, p.weight.bytes, float64(min(x.Rows, 1))); p.weight.use {
		case gathered, spread:
			g.record(stage, opMatMulGathered, written(p.dst), x, p.weight.id, p.bias, p.accumulate)
			g.countGathering(p.weight, x)
		case summed:
			g.bring(stage, x, false)
			terms, fresh := g.partial(stage, p.dst, p.accumulate)
			g.multiply(stage, x, product{terms, p.weight, p.bias, !fresh})
		default:
			together = append(together, p)
		}
	}
	if len(together) > 0 {
		g.multiply(stage, x, together...)
	}
}

func (g *group) multiply(stage int, x backend.Tensor, products ...product) {
	for _, p := range products {
		g.bring(stage, p.dst, true)
	}
	if code := &g.programs[stage].Code; g.record(stage, opMatMul, x, len(products)) {
		for _, p := range products {
			*code = append(appendTensor(*code, p.dst), p.weight.id, p.bias, flag(p.accumulate))
		}
	}
}

func (g *group) MatMulHeads(dst, x backend.Tensor, resource backend.Weight, heads backend.Heads) {
	w := g.local(resource)
	if g.record(w.stage, opMatMulHeads, written(dst), x, w.id, heads.Count, heads.From, heads.To, heads.Transposed) {
		g.countRead(w.stage, w.bytes, float64(heads.Count*(heads.To-heads.From))/float64(w.rows))
	}
}

func (g *group) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	stage := g.stageOf(bias, logits)
	g.record(stage, opRoute, written(dst.Experts), written(dst.Weights), logits, g.optional(stage, bias), &payload{Routing: &routing})
}

func (g *group) MixExperts(dst, x backend.Tensor, resource backend.Experts, choices backend.Choices) {
	g.mixExperts(op.GeneralExperts{Dst: dst, X: x, Experts: resource, Choices: choices})
}

func (g *group) mixExperts(o op.GeneralExperts) {
	list := held[expertList](g, o.Experts)
	if !g.valid(o.Dst, o.X, o.Choices.Experts, o.Choices.Weights) {
		return
	}
	if g.countExperts(list, o.Choices.Experts); list.summed && list.exact {
		g.mixByChoice(o, list)
	} else {
		g.mix(o, list, true)
	}
}

// mix records MixExperts. accumulate may be false only if the list is summed over ranks.
func (g *group) mix(o op.GeneralExperts, list *expertList, accumulate bool) {
	if list.summed {
		g.bring(list.stage, o.X, false)
		terms, fresh := g.partial(list.stage, o.Dst, accumulate)
		if o.Dst = terms; fresh {
			g.Sum(terms, terms.Slice(0, 0), false) // no terms make zeros
		}
	}
	g.recordFields(list.stage, opMixExperts, g.operandsOf(o))
}

// mixByChoice gives each of a token's choices its own row, which only one rank adds to.
// The rows can then be summed in the order of one device.
func (g *group) mixByChoice(o op.GeneralExperts, list *expertList) {
	dst, x, choices := o.Dst, o.X, o.Choices
	chosen := choices.Experts.Cols
	var tokens, places []int
	for choice := range chosen {
		for token := range x.Rows {
			tokens, places = append(tokens, token), append(places, token*chosen+choice)
		}
	}
	rows := len(tokens)
	inputs, terms, compact := g.Alloc(rows, x.Cols), g.Alloc(rows, dst.Cols), g.Alloc(x.Rows, chosen)
	single := backend.Choices{Experts: g.Alloc(rows, 1), Weights: g.Alloc(rows, 1)}
	defer g.Free(inputs, terms, compact, single.Experts, single.Weights)
	g.Gather(inputs, x, tokens)
	g.Copy(compact, choices.Experts)
	g.Gather(single.Experts, compact.Reshape(1), places)
	g.Copy(compact, choices.Weights)
	if g.Gather(single.Weights, compact.Reshape(1), places); g.err == nil {
		o.Dst, o.X, o.Choices = terms, inputs, single
		g.mix(o, list, false)
		g.Sum(dst, terms, true)
	}
}

func (g *group) Rotate(x backend.Tensor, rotary backend.Rotary, plan backend.Plan) {
	g.record(g.home(x), opRotate, written(x), held[handle](g, rotary).id, held[batchPlan](g, plan).id)
}

func (g pickingGroup) Pick(dst, logits backend.Tensor, tokens backend.Weight, rules []backend.PickRule) {
	stage := g.stageOf(tokens, logits)
	g.record(stage, opPick, written(dst), logits, g.optional(stage, tokens), &payload{Rules: slices.Clone(rules)})
}
