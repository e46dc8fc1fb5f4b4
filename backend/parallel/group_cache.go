package parallel

import (
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
)

type cache struct {
	handle
	// counts, if set, is the number of the cache's layers on each stage. Without it, every stage has all the layers,
	// and a layer is read on the stage that last stored to it. That stage is counted back from the last one.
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

func (g *group) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	return g.newCache(layout, nil)
}

// newCache does not wait for the ranks, since a pass may make one.
func (g *group) newCache(layout backend.CacheLayout, counts []int) (backend.Cache, error) {
	if err := errors.Join(g.failure(), layout.Check()); err != nil {
		return nil, err
	}
	c := &cache{handle: g.newHandle(0), layout: layout, counts: counts, stored: make(map[int]int)}
	for stage := range g.layout.Pipeline {
		own := layout
		if counts != nil {
			own.Layers = counts[stage]
		}
		if own.Layers > 0 {
			c.stages |= only(stage)
			g.emitOn(only(stage), opNewCache, payload{Layout: &own}, c.id)
		}
	}
	if counts != nil {
		c.occupy(func(u *placement.Usage, _ int, sign int64) {
			u.CacheTokenBytes += sign * int64(counts[u.Stage]) * c.layerBytes()
		})
	}
	return c, nil
}

func (g *group) Plan(batch backend.Batch) backend.Plan {
	p := &batchPlan{g.newBriefHandle(), len(batch), 0}
	for _, s := range batch {
		p.tokens += s.New
	}
	if g.fail(batch.Check()) {
		p.stages = g.allStages()
	}
	g.emitOn(p.stages, opPlan, payload{Batch: packBatch(batch)}, p.id)
	return p
}

// locate returns the stage of a layer, and its number there, given how many each stage has.
func (g *group) locate(counts []int, layer int) (stage, own int) {
	for stage, layers := range counts {
		if layer >= 0 && layer < layers {
			return stage, layer
		}
		layer -= layers
	}
	g.require(false, "a layer is outside the cache or the states")
	return 0, 0
}

// localize gives a cache's layer its number on its stage, and returns that stage.
func (g *group) localize(at *backend.CacheLayer) (stage int) {
	c := held[cache](g, at.Cache)
	if c.counts != nil {
		stage, at.Layer = g.locate(c.counts, at.Layer)
		return stage
	}
	g.locate([]int{c.layout.Layers}, at.Layer)
	return g.lastStage() - c.stored[at.Layer]
}

func (g *group) Store(at backend.CacheLayer, keys, values backend.Tensor) {
	if c := held[cache](g, at.Cache); c.counts == nil && g.err == nil {
		c.stored[at.Layer] = g.lastStage() - g.home(keys)
	}
	if stage := g.localize(&at); values == (backend.Tensor{}) {
		g.record(stage, opStore, at, keys, appendTensor(nil, values))
	} else {
		g.record(stage, opStore, at, keys, values)
	}
}

func (g *group) Recall(dst backend.Tensor, at backend.CacheLayer) {
	stage := g.localize(&at)
	g.record(stage, opRecall, written(dst), at)
}

func (g *group) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	stage := g.localize(&at)
	g.record(stage, opAttend, at, written(dst), queries, scale)
	g.countAttention(stage, at, 0)
}

func (g *group) MoveSlots(resource backend.Cache, moves []backend.Move) {
	c := held[cache](g, resource)
	g.emitOn(c.stages, opMoveSlots, payload{Moves: slices.Clone(moves)}, c.id)
}
