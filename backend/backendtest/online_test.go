package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// A shadowCache is a copy on the host, for [rounding.Attend] to take an online softmax over.
type shadowCache struct {
	backend.CacheLayout
	slots []shadowSlot
}

// A shadowSlot has the keys and values of each layer, with a row for each head.
type shadowSlot [sceneLayers]struct{ keys, values grid }

func (r *rounding) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	exact := layout
	if layout.Arithmetic == backend.ArithmeticAuto {
		exact.Arithmetic = backend.ArithmeticF32
	}
	cache, err := r.Backend.NewCache(exact)
	if err == nil {
		var unused shadowSlot
		unused[0].keys, unused[0].values = filled(layout.Heads, layout.KeyDim, nan), filled(layout.Heads, layout.ValueDim, nan)
		fill(unused[1:], unused[0])
		r.caches[cache] = &shadowCache{layout, slices.Repeat([]shadowSlot{unused}, layout.Pages*backend.PageSize)}
	}
	return cache, err
}

// Plan notes the slots that each new token sees, its own being the last.
func (r *rounding) Plan(batch backend.Batch) backend.Plan {
	plan := r.Backend.Plan(batch)
	if batch.Check() != nil {
		return plan
	}
	var tokens [][]int
	for _, s := range batch {
		for i := len(s.Parents) - s.New; i < len(s.Parents); i++ {
			var seen []int
			for j := i; j >= 0; j = s.Parents[j] {
				seen = append(seen, s.Slot(s.Committed+j))
			}
			for j := s.Committed - 1; j >= 0; j-- {
				seen = append(seen, s.Slot(j))
			}
			slices.Reverse(seen)
			tokens = append(tokens, seen)
		}
	}
	r.plans[plan] = tokens
	return plan
}

func (r *rounding) autoIn(c *shadowCache) bool {
	return r.has(takesAuto) && (c.Arithmetic == backend.ArithmeticAuto || r.has(autoUnasked)) && (c.Format != quant.F32 || r.has(autoInAnyFormat))
}

func (r *rounding) Store(at backend.CacheLayer, keys, values tensor) {
	if r.Backend.Store(at, keys, values); !r.sound() {
		return
	}
	c := r.caches[at.Cache]
	model := scene{layout: c.CacheLayout}
	k := model.cached(r.host(keys), at.KeyScale)
	v := k
	if !c.Latent {
		v = model.cached(r.host(values), at.ValueScale)
	}
	if r.autoIn(c) {
		k, v = k.rounded(quant.BF16), v.rounded(quant.BF16)
	}
	for i, seen := range r.plans[at.Plan] {
		slot := &c.slots[seen[len(seen)-1]][at.Layer]
		slot.keys, slot.values = k.slice(i*c.Heads, (i+1)*c.Heads), v.slice(i*c.Heads, (i+1)*c.Heads)
	}
}

func (r *rounding) MoveSlots(cache backend.Cache, moves []backend.Move) {
	if r.Backend.MoveSlots(cache, moves); r.sound() {
		for _, move := range moves {
			r.caches[cache].slots[move.To] = r.caches[cache].slots[move.From]
		}
	}
}

func (r *rounding) Attend(at backend.CacheLayer, dst, queries tensor, scale float32) {
	if r.Backend.Attend(at, dst, queries, scale); !r.sound() {
		return
	}
	c, tokens := r.caches[at.Cache], r.plans[at.Plan]
	format := c.Format
	if format == quant.FP8 {
		format = quant.F16
	}
	if r.has(attendsInBF16) {
		format = quant.BF16
	}
	if r.has(takesAuto) {
		if !r.autoIn(c) {
			return
		}
		format = quant.BF16
	}
	split := 128
	if r.has(splitsByPass) && len(tokens) > split {
		split = math.MaxInt32
	}
	q, heads := r.host(queries).rounded(format), queries.Rows/len(tokens)
	if r.has(fp8Queries) {
		q = q.rounded(quant.FP8)
	}
	var results []float32
	for i := range q.rows {
		head, whole := i%heads/(heads/c.Heads), newPartial(c.ValueDim, scale)
		for piece := range slices.Chunk(tokens[i/heads], split) {
			part := newPartial(c.ValueDim, scale)
			for tile := range slices.Chunk(piece, 32) {
				scores, values := make([]float32, len(tile)), make([][]float32, len(tile))
				for n, slot := range tile {
					stored := c.slots[slot][at.Layer]
					for j, key := range stored.keys.row(head) {
						scores[n] += q.values[i*q.cols+j] * key
					}
					values[n] = stored.values.row(head)[:c.ValueDim]
				}
				part.add(scores, values, func(weights []float32) []float32 {
					if format == quant.BF16 {
						r.toBF16(weights, truncatesSoftmax)
					}
					return grid{1, len(weights), weights}.rounded(format).values
				})
			}
			whole.fold(part)
		}
		scaleRow(whole.sums, 1/whole.total)
		results = append(results, whole.sums...)
	}
	r.Write(dst, results)
}

// A partial is attention over some keys, with weights relative to their largest score.
type partial struct {
	exponent, largest, total float32
	sums                     []float32
}

func newPartial(width int, scale float32) *partial {
	return &partial{exponent: scale * math.Log2E, largest: float32(math.Inf(-1)), sums: make([]float32, width)}
}

func (p *partial) weight(score float32) float32 {
	weight := float32(math.Exp2(float64((score - p.largest) * p.exponent)))
	if weight < reference.SmallestNormal {
		return 0
	}
	return weight
}

func (p *partial) raise(score float32) {
	former := p.largest
	p.largest = max(former, score)
	p.total *= p.weight(former)
	scaleRow(p.sums, p.weight(former))
}

func (p *partial) accumulate(weight float32, values []float32) {
	for j, value := range values {
		p.sums[j] += weight * value
	}
}

func (p *partial) add(scores []float32, values [][]float32, round func([]float32) []float32) {
	p.raise(slices.Max(scores))
	for n, score := range scores {
		scores[n] = p.weight(score)
		p.total += scores[n]
	}
	for n, weight := range round(scores) {
		p.accumulate(weight, values[n])
	}
}

func (p *partial) fold(other *partial) {
	p.raise(other.largest)
	p.total += p.weight(other.largest) * other.total
	p.accumulate(p.weight(other.largest), other.sums)
}
