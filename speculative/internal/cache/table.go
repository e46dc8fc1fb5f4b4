package cache

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// keptBehind is how many tokens a windowed layer keeps behind its window, so that a chat's next turn
// can reuse this text. That turn resumes at the start of the last page that the model and its draft
// both have, and an EAGLE head may be two pages behind the model.
const keptBehind = 3 * backend.PageSize

// A pageTable lists one sequence's pages in one pool.
type pageTable struct {
	pool *pagePool
	// pages and numbers have an entry for each page of the text. Entries before first are behind the window. Their
	// numbers are 0, and their pages are nil unless they are idle and may still be published.
	pages   []*page
	numbers []int
	first   int
	// offered counts the pages that have had their chance to be published.
	offered int
	prompt  int // in tokens
}

// set makes a page the text's i-th.
func (t *pageTable) set(i int, held *page) {
	t.pages[i], t.numbers[i] = held, held.number
	held.inPrompt = held.inPrompt || i*backend.PageSize < t.prompt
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

// resume returns a table that starts with the pages of these prefixes, which must be resumable. prompt is the
// prompt's length.
func (p *pagePool) resume(prefixes []prefix, prompt int) *pageTable {
	count := len(prefixes)
	t := &pageTable{pool: p, pages: make([]*page, count), numbers: make([]int, count), first: p.firstRead(count * backend.PageSize), offered: count, prompt: prompt}
	for i := t.first; i < count; i++ {
		found := p.published[prefixes[i]]
		p.use(found)
		t.set(i, found)
	}
	return t
}

func (t *pageTable) grow(pages int) {
	for len(t.pages) < pages {
		t.pages, t.numbers = append(t.pages, nil), append(t.numbers, 0)
		t.set(len(t.pages)-1, t.pool.take())
	}
}

// shrink gives back later pages first, so that a page outlasts those that follow it.
func (t *pageTable) shrink(pages int) {
	for i := len(t.pages) - 1; i >= max(pages, t.first); i-- {
		t.pool.release(t.pages[i], t.pool.isPublished(t.pages[i]))
	}
	t.pages, t.numbers = t.pages[:pages], slices.Clip(t.numbers[:pages])
}

// slide releases the pages behind the window of a text of the given length. Pages of a prompt stay idle, since
// another prompt may diverge from it anywhere. Pages of an answer are freed, since they would only fill the cache.
func (t *pageTable) slide(tokens int) {
	for ; t.first < t.pool.firstRead(tokens-keptBehind); t.first++ {
		t.pool.release(t.pages[t.first], t.pages[t.first].inPrompt)
		if t.numbers[t.first] = 0; t.first < t.offered {
			t.pages[t.first] = nil
		}
	}
}

// publish offers the text's full pages for reuse. If another sequence has published the same page, this one switches
// to that page.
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
			t.set(i, shared)
		}
	}
}
