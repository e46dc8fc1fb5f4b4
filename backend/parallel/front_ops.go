package parallel

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// local returns a weight that each rank uses by itself.
func (f *front) local(resource backend.Weight) *weight {
	w := held[weight](f, resource)
	f.require(w.use == alone, "the operation takes no weight whose products are summed or gathered")
	return w
}

// optional returns the number of a vector that may be nil, and must otherwise be on the stage.
func (f *front) optional(stage int, resource backend.Weight) int {
	if resource == nil {
		return none
	}
	w := f.local(resource)
	f.require(w.stage == stage, "the weights of one operation are on different stages")
	return w.id
}

// stageOf is that of a weight that may be nil, or else of a tensor.
func (f *front) stageOf(resource backend.Weight, t backend.Tensor) int {
	if w, ok := resource.(*weight); ok && w.heldBy(f) {
		return w.stage
	}
	return f.home(t)
}

func (f *front) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	w, op := held[weight](f, table), opEmbed
	if w.use == gathered {
		op = opEmbedGathered
		f.require(dst.Rows == len(ids) && dst.Cols == w.cols && !slices.ContainsFunc(ids, func(id int) bool { return id < 0 || id >= w.rows }),
			"Embed: the ids or the shape do not fit the table")
	} else {
		f.local(table)
	}
	if f.record(w.stage, op, tensors{dst}, nil, w.id, len(ids)) {
		f.arguments(w.stage, ids...)
		f.countEmbedding(w, ids)
	}
}

func (f *front) Gather(dst, src backend.Tensor, rows []int) {
	if stage := f.home(src, dst); f.record(stage, opGather, tensors{dst}, tensors{src}, len(rows)) {
		f.arguments(stage, rows...)
	}
}

func (f *front) Copy(dst, src backend.Tensor) {
	f.record(f.home(src, dst), opCopy, tensors{dst}, tensors{src})
}

func (f *front) Sum(dst, parts backend.Tensor, accumulate bool) {
	f.record(f.home(parts, dst), opSum, tensors{dst}, tensors{parts}, flag(accumulate))
}

func (f *front) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	w := f.local(scale)
	f.record(w.stage, opRMSNorm, tensors{dst}, tensors{src}, w.id, bitsOf(epsilon))
	f.countRead(w.stage, w.bytes, 1)
}

func (f *front) SwiGLU(dst, gate, up backend.Tensor) {
	f.record(f.home(gate, up), opSwiGLU, tensors{dst}, tensors{gate, up})
}

// A product is a checked [backend.Product].
type product struct {
	dst        backend.Tensor
	weight     *weight
	bias       int
	accumulate bool
}

func (f *front) MatMul(x backend.Tensor, requested ...backend.Product) {
	stage, products := f.home(x), make([]product, 0, len(requested))
	for i, r := range requested {
		w := held[weight](f, r.Weight)
		if i == 0 {
			stage = w.stage
		}
		f.require(w.stage == stage && w.use != apart, "MatMul: the weights are on different stages, or one is a routed expert's")
		f.require(x.Cols == w.cols && r.Dst.Rows == x.Rows && r.Dst.Cols == w.rows, "MatMul: the shapes do not fit the weight")
		f.valid(r.Dst)
		products = append(products, product{r.Dst, w, f.optional(stage, r.Bias), r.Accumulate})
	}
	if !f.valid(x) {
		return
	}
	together := products[:0]
	for _, p := range products {
		switch f.countRead(stage, p.weight.bytes, float64(min(x.Rows, 1))); p.weight.use {
		case gathered, spread:
			f.record(stage, opMatMulGathered, tensors{p.dst}, tensors{x}, p.weight.id, p.bias, flag(p.accumulate))
			f.countGathering(p.weight, x)
		case summed:
			f.bring(stage, x, false)
			terms, fresh := f.partial(stage, p.dst, p.accumulate)
			f.multiply(stage, x, product{terms, p.weight, p.bias, !fresh})
		default:
			together = append(together, p)
		}
	}
	if len(together) > 0 {
		f.multiply(stage, x, together...)
	}
}

func (f *front) multiply(stage int, x backend.Tensor, products ...product) {
	for _, p := range products {
		f.bring(stage, p.dst, true)
	}
	f.record(stage, opMatMul, nil, tensors{x}, len(products))
	for _, p := range products {
		f.put(stage, p.dst)
		f.arguments(stage, p.weight.id, p.bias, flag(p.accumulate))
	}
}

func (f *front) MatMulHeads(dst, x backend.Tensor, resource backend.Weight, heads backend.Heads) {
	w := f.local(resource)
	if f.record(w.stage, opMatMulHeads, tensors{dst}, tensors{x}, w.id, heads.Count, heads.From, heads.To, flag(heads.Transposed)) {
		f.countRead(w.stage, w.bytes, float64(heads.Count*(heads.To-heads.From))/float64(w.rows))
	}
}

func (f *front) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	stage := f.stageOf(bias, logits)
	f.record(stage, opRoute, tensors{dst.Experts, dst.Weights}, tensors{logits}, f.optional(stage, bias), f.extra(stage, extra{Routing: &routing}))
}

func (f *front) MixExperts(dst, x backend.Tensor, resource backend.Experts, choices backend.Choices) {
	list := held[expertList](f, resource)
	if !f.valid(dst, x, choices.Experts, choices.Weights) {
		return
	}
	if f.countExperts(list, choices.Experts); list.summed && list.exact {
		f.mixByChoice(dst, x, list, choices)
	} else {
		f.mix(dst, x, list, choices, true)
	}
}

// mix may be told not to accumulate only if the list is summed.
func (f *front) mix(dst, x backend.Tensor, list *expertList, choices backend.Choices, accumulate bool) {
	if list.summed {
		f.bring(list.stage, x, false)
		terms, fresh := f.partial(list.stage, dst, accumulate)
		if dst = terms; fresh {
			f.Sum(terms, terms.Slice(0, 0), false) // no terms make zeros
		}
	}
	f.record(list.stage, opMixExperts, tensors{dst}, tensors{x, choices.Experts, choices.Weights}, list.id)
}

// mixByChoice gives each of a token's choices its own row, which only one rank adds to.
// The rows can then be summed in the order of one device.
func (f *front) mixByChoice(dst, x backend.Tensor, list *expertList, choices backend.Choices) {
	chosen := choices.Experts.Cols
	var tokens, places []int
	for choice := range chosen {
		for token := range x.Rows {
			tokens, places = append(tokens, token), append(places, token*chosen+choice)
		}
	}
	rows := len(tokens)
	visitors, terms, compact := f.Alloc(rows, x.Cols), f.Alloc(rows, dst.Cols), f.Alloc(x.Rows, chosen)
	single := backend.Choices{Experts: f.Alloc(rows, 1), Weights: f.Alloc(rows, 1)}
	defer f.Free(visitors, terms, compact, single.Experts, single.Weights)
	f.Gather(visitors, x, tokens)
	f.Copy(compact, choices.Experts)
	f.Gather(single.Experts, compact.Reshape(1), places)
	f.Copy(compact, choices.Weights)
	if f.Gather(single.Weights, compact.Reshape(1), places); f.err == nil {
		f.mix(terms, visitors, list, single, false)
		f.Sum(dst, terms, true)
	}
}

func (f *front) Rotate(x backend.Tensor, rotary backend.Rotary, plan backend.Plan) {
	f.record(f.home(x), opRotate, tensors{x}, nil, held[handle](f, rotary).id, held[batchPlan](f, plan).id)
}

func (f picking) Pick(dst, logits backend.Tensor, tokens backend.Weight, rules []backend.PickRule) {
	stage := f.stageOf(tokens, logits)
	f.record(stage, opPick, tensors{dst}, tensors{logits}, f.optional(stage, tokens), f.extra(stage, extra{Rules: slices.Clone(rules)}))
}
