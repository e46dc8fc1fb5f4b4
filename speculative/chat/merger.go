package chat

import "container/heap"

// merger applies merges to one word in O(n log n): lowest rank first, then leftmost. Its memory
// is reused from word to word.
type merger struct {
	symbols []symbol
	queue   candidates
}

// merge joins two tokens into id. Lower ranks apply first.
type merge struct{ rank, id int32 }

// A mergeRule returns the merge of two neighbouring tokens, if they have one.
type mergeRule func(left, right int32) (merge, bool)

// symbol is a node of a linked list. One that was merged into its left neighbour has id noToken.
type symbol struct {
	id             int32
	previous, next int
}

// candidate is a merge that was possible when it was queued.
type candidate struct {
	rank int32
	left int
}

func (m *merger) reset() { m.symbols = m.symbols[:0] }

func (m *merger) add(id int32) {
	m.symbols = append(m.symbols, symbol{id, len(m.symbols) - 1, len(m.symbols) + 1})
}

// run merges the symbols and appends what is left to ids.
func (m *merger) run(ids []int, rule mergeRule) []int {
	for left := range m.symbols {
		m.offer(left, rule)
	}
	for len(m.queue) > 0 {
		best := m.queue[0]
		heap.Pop(&m.queue)
		found, ok := m.mergeAt(best.left, rule)
		if !ok || found.rank != best.rank {
			continue // an earlier merge took one of the two
		}
		left := &m.symbols[best.left]
		right := &m.symbols[left.next]
		left.id, left.next, right.id = found.id, right.next, noToken
		if left.next < len(m.symbols) {
			m.symbols[left.next].previous = best.left
		}
		m.offer(left.previous, rule)
		m.offer(best.left, rule)
	}
	for i := 0; i < len(m.symbols); i = m.symbols[i].next {
		ids = append(ids, int(m.symbols[i].id))
	}
	return ids
}

func (m *merger) mergeAt(left int, rule mergeRule) (merge, bool) {
	if left < 0 || m.symbols[left].id == noToken || m.symbols[left].next == len(m.symbols) {
		return merge{}, false
	}
	return rule(m.symbols[left].id, m.symbols[m.symbols[left].next].id)
}

func (m *merger) offer(left int, rule mergeRule) {
	if found, ok := m.mergeAt(left, rule); ok {
		m.queue = append(m.queue, candidate{found.rank, left})
		heap.Fix(&m.queue, len(m.queue)-1)
	}
}

// candidates is a heap.Interface. Its user appends and reads elements directly, since passing
// them through Push and Pop as interfaces would allocate.
type candidates []candidate

func (c *candidates) Len() int      { return len(*c) }
func (c *candidates) Swap(i, j int) { (*c)[i], (*c)[j] = (*c)[j], (*c)[i] }
func (c *candidates) Push(x any)    { *c = append(*c, x.(candidate)) }

func (c *candidates) Less(i, j int) bool {
	a, b := (*c)[i], (*c)[j]
	return a.rank < b.rank || a.rank == b.rank && a.left < b.left
}

func (c *candidates) Pop() any {
	*c = (*c)[:len(*c)-1]
	return nil
}
