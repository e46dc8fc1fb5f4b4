package backendtest

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A queue runs no operation before Sync or Read, as a GPU might.
type queue struct {
	backend.Backend
	work []func()
	// keeps names an operation that wrongly keeps its host slice.
	keeps string
}

func (q *queue) later(work func()) { q.work = append(q.work, work) }

func (q *queue) drain() {
	for _, work := range q.work {
		work()
	}
	q.work = nil
}

func owned[T any](q *queue, operation string, host []T) []T {
	if q.keeps == operation {
		return host
	}
	return slices.Clone(host)
}

func (q *queue) Sync(ctx context.Context) error {
	q.drain()
	return q.Backend.Sync(ctx)
}

func (q *queue) Read(ctx context.Context, src tensor, values []float32) error {
	q.drain()
	return q.Backend.Read(ctx, src, values)
}

func (q *queue) Free(tensors ...tensor) {
	tensors = slices.Clone(tensors)
	q.later(func() { q.Backend.Free(tensors...) })
}

func (q *queue) Write(dst tensor, values []float32) {
	values = owned(q, "Write", values)
	q.later(func() { q.Backend.Write(dst, values) })
}

func (q *queue) Embed(dst tensor, table backend.Weight, ids []int) {
	ids = owned(q, "Embed", ids)
	q.later(func() { q.Backend.Embed(dst, table, ids) })
}

func (q *queue) Gather(dst, src tensor, rows []int) {
	rows = owned(q, "Gather", rows)
	q.later(func() { q.Backend.Gather(dst, src, rows) })
}

func (q *queue) Copy(dst, src tensor) { q.later(func() { q.Backend.Copy(dst, src) }) }

func (q *queue) Sum(dst, parts tensor, accumulate bool) {
	q.later(func() { q.Backend.Sum(dst, parts, accumulate) })
}

func (q *queue) RMSNorm(dst, src tensor, scale backend.Weight, epsilon float32) {
	q.later(func() { q.Backend.RMSNorm(dst, src, scale, epsilon) })
}

func (q *queue) SwiGLU(dst, gate, up tensor) { q.later(func() { q.Backend.SwiGLU(dst, gate, up) }) }

func (q *queue) MatMul(x tensor, products ...backend.Product) {
	products = owned(q, "MatMul", products)
	q.later(func() { q.Backend.MatMul(x, products...) })
}

func (q *queue) MatMulHeads(dst, x tensor, weight backend.Weight, heads backend.Heads) {
	q.later(func() { q.Backend.MatMulHeads(dst, x, weight, heads) })
}

func (q *queue) Route(dst backend.Choices, logits tensor, bias backend.Weight, routing backend.Routing) {
	q.later(func() { q.Backend.Route(dst, logits, bias, routing) })
}

func (q *queue) MixExperts(dst, x tensor, experts backend.Experts, choices backend.Choices) {
	q.later(func() { q.Backend.MixExperts(dst, x, experts, choices) })
}

func (q *queue) Rotate(x tensor, rotary backend.Rotary, plan backend.Plan) {
	q.later(func() { q.Backend.Rotate(x, rotary, plan) })
}

func (q *queue) Store(at backend.CacheLayer, keys, values tensor) {
	q.later(func() { q.Backend.Store(at, keys, values) })
}

func (q *queue) Recall(dst tensor, at backend.CacheLayer) {
	q.later(func() { q.Backend.Recall(dst, at) })
}

func (q *queue) Attend(at backend.CacheLayer, dst, queries tensor, scale float32) {
	q.later(func() { q.Backend.Attend(at, dst, queries, scale) })
}

func (q *queue) MoveSlots(cache backend.Cache, moves []backend.Move) {
	moves = owned(q, "MoveSlots", moves)
	q.later(func() { q.Backend.MoveSlots(cache, moves) })
}
