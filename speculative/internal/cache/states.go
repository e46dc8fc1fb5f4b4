package cache

import (
	"container/list"

	"github.com/eaglet/eaglet/backend"
)

// DefaultCheckpoints is how many states a model keeps for prefix reuse, unless it is told otherwise.
const DefaultCheckpoints = 32

// A statePool allocates the slots of a backend's recurrent states, and keeps checkpoints for prefix reuse.
type statePool struct {
	backend        backend.Recurrent
	layout         backend.StateLayout
	layers         []int
	states         backend.States
	slots, records numbers

	published map[prefix]*checkpoint
	idle      list.List // of those without users, oldest first
	// checkpoints counts those that are not yet published too.
	checkpoints, mostCheckpoints int
}

// A checkpoint is the state at the end of a page.
type checkpoint struct {
	slot, tokens int
	// transient is set on a checkpoint in an answer until another sequence uses it. The same answer's next
	// checkpoint replaces a transient one.
	transient bool
	prefix    prefix
	users     int
	idle      *list.Element
}

func newStatePool(b backend.Recurrent, layout backend.StateLayout) *statePool {
	return &statePool{backend: b, layout: layout, published: make(map[prefix]*checkpoint)}
}

// newCheckpoint returns nil if the pool is at its limit and every checkpoint is in use.
func (p *statePool) newCheckpoint() *checkpoint {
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
func (p *statePool) drop(c *checkpoint) {
	if c.idle != nil {
		p.idle.Remove(c.idle)
		delete(p.published, c.prefix)
	}
	p.slots.give(c.slot)
	p.checkpoints, *c = p.checkpoints-1, checkpoint{}
}

// publish offers c to the sequences that have its prefix, unless there is one already.
func (p *statePool) publish(c *checkpoint, name prefix) {
	if first := p.published[name]; first != nil {
		p.drop(c)
		p.use(first)
		p.release(first)
		return
	}
	p.published[name], c.prefix, c.idle = c, name, p.idle.PushBack(c)
}

func (p *statePool) use(c *checkpoint) {
	if c.idle != nil {
		p.idle.Remove(c.idle)
	}
	c.users, c.idle, c.transient = c.users+1, nil, false
}

func (p *statePool) release(c *checkpoint) {
	if c.users--; c.users == 0 {
		c.idle = p.idle.PushBack(c)
	}
}

// numbers hands out slot or page numbers. It reuses returned ones first, since a backend keeps memory for each
// number that has been used.
type numbers struct {
	next int // those from here on were never used, and may have no memory yet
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

func (n *numbers) taken() int { return n.next - len(n.free) }

func (n *numbers) give(numbers ...int) { n.free = append(n.free, numbers...) }
