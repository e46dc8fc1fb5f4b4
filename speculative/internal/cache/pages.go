package cache

import (
	"container/list"

	"github.com/eaglet/eaglet/backend"
)

// mostPages is the size of a cache without a limit.
const mostPages = 1 << 30 / backend.PageSize

// A pagePool allocates the pages of one backend cache.
type pagePool struct {
	layout backend.CacheLayout
	window int // 0 for the whole text
	layers []int
	cache  backend.Cache

	pages   int // in all
	numbers numbers

	published map[prefix]*page
	idle      list.List // of pages without users, oldest first
	mostIdle  int
}

// A page that is published is full, and is never written again.
type page struct {
	number, users int
	inPrompt      bool          // it has been part of some sequence's prompt
	prefix        prefix        // set once it is published
	idle          *list.Element // set while it has no users, until it is evicted
}

func newPagePool(layout backend.CacheLayout, window int) *pagePool {
	return &pagePool{layout: layout, window: window, pages: mostPages, published: make(map[prefix]*page)}
}

// firstRead returns the index of the first page that the token at a position reads.
func (p *pagePool) firstRead(position int) int {
	if p.window == 0 {
		return 0
	}
	return max(position-p.window+1, 0) / backend.PageSize
}

func (p *pagePool) available() int { return p.pages - p.numbers.taken() + p.idle.Len() }

// take returns an unused page. One must be available.
func (p *pagePool) take() *page {
	if p.numbers.taken() == p.pages {
		p.evict()
	}
	return &page{number: p.numbers.take(), users: 1}
}

func (p *pagePool) use(used *page) {
	if used.idle != nil {
		p.idle.Remove(used.idle)
	}
	used.users, used.idle = used.users+1, nil
}

// release drops one user of a page. After the last user, the page becomes idle if keep is set, and is otherwise
// freed.
func (p *pagePool) release(released *page, keep bool) {
	if released.users--; released.users > 0 {
		return
	}
	if !keep {
		p.discard(released)
		return
	}
	if released.idle = p.idle.PushBack(released); p.idle.Len() > p.mostIdle {
		p.evict()
	}
}

// publish lists a page under its prefix, unless another is listed there already. It returns the page that is listed.
func (p *pagePool) publish(offered *page, name prefix) *page {
	if p.published[name] == nil {
		offered.prefix, p.published[name] = name, offered
	}
	return p.published[name]
}

func (p *pagePool) isPublished(candidate *page) bool {
	return p.published[candidate.prefix] == candidate
}

// evict frees the page that has been idle for longest.
func (p *pagePool) evict() { p.discard(p.idle.Front().Value.(*page)) }

func (p *pagePool) discard(unused *page) {
	if unused.idle != nil {
		p.idle.Remove(unused.idle)
	}
	if unused.idle = nil; p.isPublished(unused) {
		delete(p.published, unused.prefix)
	}
	p.numbers.give(unused.number)
}

func pagesFor(tokens int) int { return (tokens + backend.PageSize - 1) / backend.PageSize }
