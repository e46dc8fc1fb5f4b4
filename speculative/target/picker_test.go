package target_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// A picker is the CPU as a [backend.Picker], which notes what a device would feel.
type picker struct {
	backend.Backend
	fault error // that Pick met, for the next wait

	loads, plans, picks, waits int
	// rowsRead counts reads that are wider than a column of picks.
	rowsRead int
	memory   []string // each Alloc and Free
}

func newPicker(t *testing.T) *picker {
	return &picker{Backend: fixture.CPU(t, cpu.Options{Threads: 1})}
}

func (p *picker) reset() { *p = picker{Backend: p.Backend} }

func (p *picker) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	p.loads++
	return p.Backend.Load(m, opts)
}

func (p *picker) Plan(batch backend.Batch) backend.Plan {
	p.plans++
	return p.Backend.Plan(batch)
}

func (p *picker) Alloc(rows, cols int) backend.Tensor {
	p.memory = append(p.memory, fmt.Sprint("alloc ", rows, cols))
	return p.Backend.Alloc(rows, cols)
}

func (p *picker) Free(tensors ...backend.Tensor) {
	for _, t := range tensors {
		p.memory = append(p.memory, fmt.Sprint("free ", t.Rows, t.Cols))
	}
	p.Backend.Free(tensors...)
}

func (p *picker) Sync(ctx context.Context) error { return p.waited(p.Backend.Sync(ctx)) }

func (p *picker) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	if src.Cols > 1 {
		p.rowsRead += src.Rows
	}
	return p.waited(p.Backend.Read(ctx, src, values))
}

func (p *picker) waited(err error) error {
	err, p.fault = cmp.Or(p.fault, err), nil
	p.waits++
	return err
}

func (p *picker) peek(src backend.Tensor) []float32 {
	values := make([]float32, src.Rows*src.Cols)
	p.fault = cmp.Or(p.fault, p.Backend.Read(context.Background(), src, values))
	return values
}

func (p *picker) Pick(dst, logits backend.Tensor, tokens backend.Weight, rules []backend.PickRule) {
	p.picks++
	ids := make([]float32, logits.Cols)
	for i := range ids {
		ids[i] = float32(i)
	}
	if tokens != nil {
		row := p.Backend.Alloc(1, logits.Cols)
		defer p.Backend.Free(row)
		p.Embed(row, tokens, []int{0})
		ids = p.peek(row)
	}
	var picks []float32
	for i, rule := range rules {
		picks = append(picks, pickBySorting(p.peek(logits.Slice(i, i+1)), ids, rule))
	}
	p.Write(dst, picks)
}

// pickBySorting follows the comment on speculative.PickRule, and shares no code with it.
func pickBySorting(logits, ids []float32, rule backend.PickRule) float32 {
	type candidate struct {
		logit float64
		id    float32
	}
	var kept []candidate
	for i, value := range logits {
		if logit := float64(value); math.IsNaN(logit) || math.IsInf(logit, 1) {
			return -1
		} else if !math.IsInf(logit, -1) {
			kept = append(kept, candidate{logit, ids[i]})
		}
	}
	if len(kept) == 0 {
		return -1
	}
	slices.SortStableFunc(kept, func(a, b candidate) int { return cmp.Compare(b.logit, a.logit) })
	best := kept[0]
	if rule.Temperature == 0 {
		return best.id
	}
	weight := func(c candidate) float64 { return math.Exp((c.logit - best.logit) / rule.Temperature) }
	keepDownTo := func(last candidate) {
		kept = slices.DeleteFunc(kept, func(c candidate) bool { return c.logit < last.logit })
	}
	if rule.TopK > 0 && rule.TopK < len(kept) {
		keepDownTo(kept[rule.TopK-1])
	}
	if rule.TopP > 0 && rule.TopP < 1 {
		sums, total := make([]float64, len(kept)), 0.0
		for i, c := range kept {
			total += weight(c)
			sums[i] = total
		}
		keepDownTo(kept[slices.IndexFunc(sums, func(sum float64) bool { return sum >= rule.TopP*total })])
	}
	kept = slices.DeleteFunc(kept, func(c candidate) bool { return weight(c) < rule.MinP })
	score := func(c candidate) float64 {
		h := rule.Key + uint64(c.id)*0x9e3779b97f4a7c15
		h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
		h = (h ^ h>>27) * 0x94d049bb133111eb
		h ^= h >> 31
		return math.Log(weight(c)) - math.Log(-math.Log(1-(float64(h>>12)+0.5)/(1<<52)))
	}
	return slices.MaxFunc(kept, func(a, b candidate) int { return cmp.Compare(score(a), score(b)) }).id
}
