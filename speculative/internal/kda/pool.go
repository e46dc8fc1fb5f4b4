package kda

import (
	"container/list"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative/internal/paging"
)

// A Pool shares out the slots of a backend's states, and keeps checkpoints for prompts that begin alike.
type Pool struct {
	backend        backend.Recurrent
	states         backend.States
	slots, records numbers

	// A checkpoint whose page has left the cache cannot be found again, and goes in its turn.
	published map[*paging.Page]*checkpoint
	idle      list.List // of those without users, oldest first
	// checkpoints counts those that are not yet published too.
	checkpoints, mostCheckpoints int
}

// A checkpoint is the state at the end of a page.
type checkpoint struct {
	slot, tokens int
	// passing is set while only the sequence that made it has had a use for it, which its next one takes over.
	passing bool
	page    *paging.Page
	users   int
	idle    *list.Element
}

// NewPool returns a pool that keeps no checkpoints.
func NewPool(b backend.Recurrent, states backend.States) *Pool {
	return &Pool{backend: b, states: states, published: make(map[*paging.Page]*checkpoint)}
}

// Keep lets the pool have so many checkpoints.
func (p *Pool) Keep(checkpoints int) { p.mostCheckpoints = checkpoints }

// Plan prepares a pass from its sequences' scripts. The caller must release it.
func (p *Pool) Plan(scripts []backend.Script) backend.Plan {
	return p.backend.PlanStates(p.states, scripts)
}

// newCheckpoint returns nil if all that the pool may have are in use.
func (p *Pool) newCheckpoint() *checkpoint {
	if p.checkpoints >= p.mostCheckpoints {
		if p.idle.Len() == 0 {
			return nil
		}
		p.drop(p.idle.Front().Value.(*checkpoint))
	}
	p.checkpoints++
	return &checkpoint{slot: p.slots.take()}
}

// drop frees a checkpoint without users.
func (p *Pool) drop(c *checkpoint) {
	if c.idle != nil {
		p.idle.Remove(c.idle)
		delete(p.published, c.page)
	}
	p.slots.give(c.slot)
	p.checkpoints, *c = p.checkpoints-1, checkpoint{}
}

// publish offers c to the sequences that have its page, unless there is one already.
func (p *Pool) publish(c *checkpoint, page *paging.Page) {
	if first := p.published[page]; first != nil {
		p.drop(c)
		p.use(first)
		p.release(first)
		return
	}
	p.published[page], c.page, c.idle = c, page, p.idle.PushBack(c)
}

func (p *Pool) use(c *checkpoint) {
	if c.idle != nil {
		p.idle.Remove(c.idle)
	}
	c.users, c.idle, c.passing = c.users+1, nil, false
}

func (p *Pool) release(c *checkpoint) {
	if c.users--; c.users == 0 {
		c.idle = p.idle.PushBack(c)
	}
}

// numbers reuses those that come back, since a backend keeps memory for each.
type numbers struct {
	next int
	free []int
}

func (n *numbers) take() (number int) {
	if last := len(n.free) - 1; last >= 0 {
		number, n.free = n.free[last], n.free[:last]
		return number
	}
	n.next++
	return n.next - 1
}

func (n *numbers) give(numbers ...int) { n.free = append(n.free, numbers...) }

// DefaultCheckpoints is how many states a model keeps for prefix reuse, unless it is told otherwise.
const DefaultCheckpoints = 32
