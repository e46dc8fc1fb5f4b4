// Package cache holds the keys, values and recurrent states of a model's sequences, and keeps prefixes for reuse.
//
// Each layer asks for the kind of cache that it needs: pages for the whole text, pages for a sliding window, or a
// recurrent state. Layers that ask for the same kind share a pool.
//
// A page or a state is published once later sequences can find it by its prefix. It is idle while no sequence uses
// it. When room is needed, the one that has been idle longest is evicted.
package cache

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
)

// DraftPassTokens is the most tokens that a draft adds to one sequence in a pass, as it catches up with the text.
const DraftPassTokens = 256

// A Cache serves one model. Add its layers in order, and then call Build.
type Cache struct {
	model *placement.Model
	// Format is the type of keys and values.
	Format     quant.Format
	arithmetic backend.Arithmetic
	pools      []*pagePool
	states     *statePool // nil without recurrent layers
	// epoch is part of every prefix's name, so that raising it forgets them all.
	epoch int
}

// New returns a cache without layers. Its format is F16 by default.
func New(model *placement.Model, format quant.Format, arithmetic backend.Arithmetic) *Cache {
	return &Cache{model: model, Format: cmp.Or(format, quant.F16), arithmetic: arithmetic}
}

// Pages is one layer's part of a pool of pages.
type Pages struct{ pool, index int }

// AddPages gives a layer pages with the heads and sizes of layout. If window is not 0, the layer reads only that
// many of the latest tokens, and older pages are freed.
func (c *Cache) AddPages(layer int, layout backend.CacheLayout, window int) Pages {
	layout.Pages, layout.Layers, layout.Format, layout.Arithmetic = mostPages, 0, c.Format, c.arithmetic
	i := 0
	for i < len(c.pools) && (c.pools[i].layout != layout || c.pools[i].window != window) {
		i++
	}
	if i == len(c.pools) {
		c.pools = append(c.pools, newPagePool(layout, window))
	}
	pool := c.pools[i]
	pool.layers = append(pool.layers, layer)
	return Pages{i, len(pool.layers) - 1}
}

// AddState gives a layer a recurrent state, and returns its index among those that have one.
// They must all have the same layout.
func (c *Cache) AddState(layer int, layout backend.StateLayout) (int, error) {
	b, ok := c.model.Backend().(backend.Recurrent)
	if !ok {
		return 0, fault.Unsupported("recurrent attention on %s, which does not implement backend.Recurrent", c.model.Backend().Name())
	}
	if c.states == nil {
		c.states = newStatePool(b, layout)
	}
	c.states.layers = append(c.states.layers, layer)
	c.states.layout.Layers++
	return len(c.states.layers) - 1, nil
}

// Build makes the pools on the backend. It passes each to hold, which owns it from then on.
func (c *Cache) Build(hold func(backend.Resource, error) backend.Resource) {
	for _, pool := range c.pools {
		pool.layout.Layers = len(pool.layers)
		pool.cache = hold(c.model.NewCache(pool.layout, pool.layers))
	}
	if pool := c.states; pool != nil {
		pool.states = hold(c.model.NewStates(pool.layout, pool.layers))
	}
}

// TokenBytes returns what one token takes in all layers, with one device's heads.
func (c *Cache) TokenBytes() (bytes int) {
	for _, pool := range c.pools {
		bytes += pool.layout.TokenBytes()
	}
	return bytes
}

// StateBytes returns, counted in the same way, the size of a recurrent state and of a token's record.
func (c *Cache) StateBytes() (state, record int) {
	if c.states == nil {
		return 0, 0
	}
	return c.states.layout.StateBytes(), c.states.layout.RecordBytes()
}

// Window returns the most committed tokens that a sequence holds in any pool, or 0 if some layer keeps them all.
func (c *Cache) Window() (tokens int) {
	for _, pool := range c.pools {
		if pool.window == 0 {
			return 0
		}
		tokens = max(tokens, pool.window+keptBehind+backend.PageSize)
	}
	return tokens
}

// Limit sets how many tokens each pool may hold, where 0 means no limit, and how many of those may be idle. If
// idleTokens is not 0, up to states recurrent states are kept too. Call it before the first pass. Without it, no
// prefix is kept.
func (c *Cache) Limit(tokens, idleTokens, states int) error {
	const most = mostPages * backend.PageSize
	for _, pool := range c.pools {
		if tokens < 0 || idleTokens < 0 || pool.numbers.next > 0 {
			return fault.Errorf(speculative.ErrInvalid, "the cache's limits, %d and %d tokens, must not be negative or be set after its first use", tokens, idleTokens)
		}
		pool.pages, pool.mostIdle = pagesFor(min(cmp.Or(tokens, most), most)), pagesFor(min(idleTokens, most))
	}
	if c.states != nil {
		c.states.mostCheckpoints = states * min(idleTokens, 1)
	}
	return nil
}

// Forget stops later sequences from reusing anything that has been computed so far, since it may be corrupt.
func (c *Cache) Forget() { c.epoch++ }
