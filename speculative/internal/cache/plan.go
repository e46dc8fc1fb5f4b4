package cache

import "github.com/eaglet/eaglet/backend"

// Rows are a run of one sequence's tentative tokens.
type Rows struct {
	sequence *Sequence
	from, to int
}

// Len returns their number.
func (r Rows) Len() int { return r.to - r.from }

// Slice returns some of them, counted from the first.
func (r Rows) Slice(from, to int) Rows { return Rows{r.sequence, r.from + from, r.from + to} }

// Positions returns their places in the text.
func (r Rows) Positions() []int {
	positions := make([]int, r.to)
	for i, parent := range r.sequence.parents[:r.to] {
		if positions[i] = r.sequence.committed; parent >= 0 {
			positions[i] = positions[parent] + 1
		}
	}
	return positions[r.from:]
}

// A Plan says where the rows of one pass lie in each pool.
type Plan struct {
	cache   *Cache
	batches []backend.Batch
	pages   []backend.Plan
	// States is the plan of the recurrent layers, if there are any.
	States backend.Plan
}

// Plan prepares a pass over the rows. A sequence's rows must each be planned once, in order. The caller must call Release.
func (c *Cache) Plan(rows []Rows) *Plan {
	p := &Plan{cache: c}
	for pool := range c.pools {
		batch := make(backend.Batch, len(rows))
		for i, r := range rows {
			s := r.sequence
			batch[i] = backend.Sequence{Pages: s.tables[pool].numbers, Committed: s.committed, Parents: s.parents[:r.to], New: r.to - r.from}
		}
		p.batches, p.pages = append(p.batches, batch), append(p.pages, c.model.Backend().Plan(batch))
	}
	if pool := c.states; pool != nil {
		scripts := make([]backend.Script, len(rows))
		for i, r := range rows {
			s := r.sequence
			scripts[i] = s.state.extend(s.parents[r.from:r.to], min(max(s.settled-r.from, 0), r.to-r.from))
		}
		p.States = pool.backend.PlanStates(pool.states, scripts)
	}
	return p
}

// At returns where a layer stores and attends.
func (p *Plan) At(layer Pages) backend.CacheLayer {
	return backend.CacheLayer{Cache: p.cache.pools[layer.pool].cache, Layer: layer.index, Plan: p.pages[layer.pool]}
}

// Batch returns what that layer's plan was made from.
func (p *Plan) Batch(layer Pages) backend.Batch { return p.batches[layer.pool] }

// All returns the backend's plans.
func (p *Plan) All() []backend.Plan {
	if p.States == nil {
		return p.pages
	}
	return append([]backend.Plan{p.States}, p.pages...)
}

// Release implements [backend.Resource].
func (p *Plan) Release() {
	for _, plan := range p.All() {
		plan.Release()
	}
}
