package parallel

import (
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

type cache struct {
	handle
	// counts, if set, is the number of its layers on each stage. Without it every stage has
	// them all, and a layer is read where it was last stored: so many stages before the last.
	counts []int
	stored map[int]int
	layout backend.CacheLayout
}

// layerBytes is what one token takes in one layer.
func (c *cache) layerBytes() int64 { return int64(c.layout.TokenBytes() / c.layout.Layers) }

type batchPlan struct {
	handle
	sequences, tokens int
}

func (f *front) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	return f.newCache(layout, nil)
}

// newCache does not wait for the ranks, since a pass may make one.
func (f *front) newCache(layout backend.CacheLayout, counts []int) (backend.Cache, error) {
	if err := errors.Join(f.failure(), layout.Check()); err != nil {
		return nil, err
	}
	c := &cache{handle: f.newHandle(0), layout: layout, counts: counts, stored: make(map[int]int)}
	for stage := range f.layout.Pipeline {
		own := layout
		if counts != nil {
			own.Layers = counts[stage]
		}
		if own.Layers > 0 {
			c.stages |= only(stage)
			f.emit(stage, opNewCache, c.id, f.extra(stage, extra{Layout: &own}))
		}
	}
	c.count(1)
	return c, nil
}

func (c *cache) Release() {
	if c.owner != nil {
		c.count(-1)
		c.handle.Release()
	}
}

func (f *front) Plan(batch backend.Batch) backend.Plan {
	p, copied := &batchPlan{f.newHandle(0), len(batch), 0}, slices.Clone(batch)
	for i, s := range batch {
		copied[i].Pages, copied[i].Parents = slices.Clone(s.Pages), slices.Clone(s.Parents)
		p.tokens += s.New
	}
	if f.fail(batch.Check()) {
		p.stages = f.allStages()
	}
	for stage := range p.stages.each() {
		f.emit(stage, opPlan, p.id, f.extra(stage, extra{Batch: copied}))
	}
	return p
}

// site returns the stage of a cache's layer, and the arguments that name it there. A layer that
// is about to be stored and has no stage of its own goes to that of keys.
func (f *front) site(at backend.CacheLayer, keys *backend.Tensor) (stage int, args []int) {
	c, layer := held[cache](f, at.Cache), at.Layer
	switch {
	case !f.require(layer >= 0 && layer < c.layout.Layers, "a layer is outside the cache"):
	case c.counts != nil:
		for ; stage < c.stages.last() && layer >= c.counts[stage] || !c.stages.has(stage); stage++ {
			layer -= c.counts[stage]
		}
	case keys != nil:
		stage = f.home(*keys)
		c.stored[layer] = f.lastStage() - stage
	default:
		stage = f.lastStage() - c.stored[layer]
	}
	return stage, []int{c.id, layer, held[batchPlan](f, at.Plan).id, bitsOf(at.KeyScale), bitsOf(at.ValueScale)}
}

func (f *front) Store(at backend.CacheLayer, keys, values backend.Tensor) {
	stage, args := f.site(at, &keys)
	if values != (backend.Tensor{}) {
		f.record(stage, opStore, nil, tensors{keys, values}, args...)
	} else if f.record(stage, opStore, nil, tensors{keys}) {
		f.put(stage, values)
		f.arguments(stage, args...)
	}
}

func (f *front) Recall(dst backend.Tensor, at backend.CacheLayer) {
	stage, args := f.site(at, nil)
	f.record(stage, opRecall, tensors{dst}, nil, args...)
}

func (f *front) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	if stage, args := f.site(at, nil); f.record(stage, opAttend, tensors{dst}, tensors{queries}, args...) {
		f.arguments(stage, bitsOf(scale))
		f.countAttention(stage, at, 0)
	}
}

func (f *front) MoveSlots(resource backend.Cache, moves []backend.Move) {
	c, copied := held[cache](f, resource), slices.Clone(moves)
	for stage := range c.stages.each() {
		f.emit(stage, opMoveSlots, c.id, f.extra(stage, extra{Moves: copied}))
	}
}
