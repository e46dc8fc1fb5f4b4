package tokenizer

import (
	"context"
	"slices"
)

// merger applies merges to one word in O(n log n): lowest rank first, then leftmost. Its memory
// is reused from word to word.
type merger struct {
	// Once ctx has ended, the merger gives up on a long word, and its result is meaningless.
	ctx     context.Context
	symbols []symbol
	queue   candidates
}

// merge joins two tokens into id. Lower ranks apply first.
type merge struct{ rank, id int32 }

// A mergeRule returns the merge of two neighbouring tokens, if they have one.
type mergeRule func(left, right int32) (merge, bool)

// symbol is a node of a linked list. One that was merged into its left neighbour has id noToken.
type symbol struct{ id, previous, next int32 }

// reset starts a word of about so many symbols. Growing by steps would take several times the memory.
func (m *merger) reset(symbols int) {
	m.symbols, m.queue = slices.Grow(m.symbols[:0], symbols), slices.Grow(m.queue[:0], symbols)
}

func (m *merger) add(id int32) {
	at := int32(len(m.symbols))
	m.symbols = append(m.symbols, symbol{id, at - 1, at + 1})
}

// run merges the symbols and appends what is left to ids.
func (m *merger) run(ids []int, rule mergeRule) []int {
	end, tokens := int32(len(m.symbols)), len(m.symbols)
	for left := int32(0); left < end && m.ctx.Err() == nil; left++ {
		m.offer(left, rule)
	}
	for len(m.queue) > 0 && m.ctx.Err() == nil {
		rank, at := m.queue.pop()
		found, ok := m.mergeAt(at, rule)
		if !ok || found.rank != rank {
			continue // an earlier merge took one of the two
		}
		left := &m.symbols[at]
		right := &m.symbols[left.next]
		left.id, left.next, right.id = found.id, right.next, noToken
		if left.next < end {
			m.symbols[left.next].previous = at
		}
		tokens--
		m.offer(left.previous, rule)
		m.offer(at, rule)
	}
	ids = slices.Grow(ids, tokens)
	for i := int32(0); i < end; i = m.symbols[i].next {
		ids = append(ids, int(m.symbols[i].id))
	}
	return ids
}

func (m *merger) mergeAt(left int32, rule mergeRule) (merge, bool) {
	if left < 0 || m.symbols[left].id == noToken || int(m.symbols[left].next) == len(m.symbols) {
		return merge{}, false
	}
	return rule(m.symbols[left].id, m.symbols[m.symbols[left].next].id)
}

func (m *merger) offer(left int32, rule mergeRule) {
	if found, ok := m.mergeAt(left, rule); ok {
		m.queue.push(found.rank, left)
	}
}

// candidates is a binary heap of merges that were possible when they were queued. Each has its
// rank above its left symbol's index, so that one comparison of integers orders them.
type candidates []int64

func (c *candidates) push(rank, left int32) {
	heap := append(*c, int64(rank)<<32|int64(left))
	for i := len(heap) - 1; i > 0 && heap[i] < heap[(i-1)/2]; i = (i - 1) / 2 {
		heap[i], heap[(i-1)/2] = heap[(i-1)/2], heap[i]
	}
	*c = heap
}

func (c *candidates) pop() (rank, left int32) {
	heap, last := *c, len(*c)-1
	best := heap[0]
	heap[0], heap = heap[last], heap[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && heap[child+1] < heap[child] {
			child++
		}
		if heap[i] <= heap[child] {
			break
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
	*c = heap
	return int32(best >> 32), int32(best)
}
