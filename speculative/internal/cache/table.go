package cache

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// keptBehind is how many tokens a windowed layer keeps behind its window. The next turn of a chat
// resumes from the start of a page, a little before this text's end, and needs the window there.
const keptBehind = 2 * backend.PageSize

// A pageTable lists one sequence's pages in one pool.
type pageTable struct {
	pool *pagePool
	// Both have an entry for each page of the text. Before first, the numbers are 0, and a page is
	// nil unless it is idle and may yet be published.
	pages   []*page
	numbers []int
	first   int
	// offered counts the pages that have had their chance to be published.
	offered int
}

// resumable reports, for each number of pages from 1 on, whether the pool has all that the next token would read.
func (p *pagePool) resumable(prefixes []prefix) []bool {
	resumable, run := make([]bool, len(prefixes)), 0
	for i, name := range prefixes {
		if run++; p.published[name] == nil {
			run = 0
		}
		resumable[i] = run >= i+1-p.firstRead((i+1)*backend.PageSize)
	}
	return resumable
}

// resume returns a table for a text that has all these pages. It must be resumable there.
func (p *pagePool) resume(prefixes []prefix) *pageTable {
	count := len(prefixes)
	t := &pageTable{pool: p, pages: make([]*page, count), numbers: make([]int, count), first: p.firstRead(count * backend.PageSize), offered: count}
	for i := t.first; i < count; i++ {
		found := p.published[prefixes[i]]
		p.use(found)
		t.pages[i], t.numbers[i] = found, found.number
	}
	return t
}

func (t *pageTable) grow(pages int) {
	for len(t.pages) < pages {
		taken := t.pool.take()
		t.pages, t.numbers = append(t.pages, taken), append(t.numbers, taken.number)
	}
}

// shrink gives back later pages first, so that a page outlasts those that follow it.
func (t *pageTable) shrink(pages int) {
	for i := len(t.pages) - 1; i >= max(pages, t.first); i-- {
		t.pool.release(t.pages[i], t.pool.isPublished(t.pages[i]))
	}
	t.pages, t.numbers = t.pages[:pages], slices.Clip(t.numbers[:pages])
}

// slide gives back the pages behind the window of a text of so many tokens. Those of its prompt stay
// idle, since another prompt may part from it anywhere. Those of its output would only fill the cache.
func (t *pageTable) slide(tokens, prompt int) {
	for ; t.first < t.pool.firstRead(tokens-keptBehind); t.first++ {
		t.pool.release(t.pages[t.first], t.first*backend.PageSize < prompt)
		if t.numbers[t.first] = 0; t.first < t.offered {
			t.pages[t.first] = nil
		}
	}
}

// publish offers the text's full pages. Where another sequence was first, this one takes that page for its own.
func (t *pageTable) publish(prefixes []prefix) {
	for p := t.pool; p.mostIdle > 0 && t.offered < len(prefixes); t.offered++ {
		i, own := t.offered, t.pages[t.offered]
		if i < t.first {
			if t.pages[i] = nil; own.idle != nil && p.publish(own, prefixes[i]) != own {
				p.discard(own)
			}
		} else if shared := p.publish(own, prefixes[i]); shared != own {
			p.use(shared)
			p.release(own, false)
			t.pages[i], t.numbers[i] = shared, shared.number
		}
	}
}
