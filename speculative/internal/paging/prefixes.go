package paging

import (
	"container/list"
	"crypto/sha256"

	"github.com/eaglet/eaglet/backend"
)

// A prefix names a full page by all that its contents depend on. It holds the tokens
// themselves and not a hash, so no text can be taken for another.
type prefix struct {
	key    keyHash // of a first page
	parent *Page
	tokens [backend.PageSize]int32
}

// A keyHash stands for a cache key, which may be of any length, and would outlive its request.
type keyHash [sha256.Size]byte

// A Page is one that was published. It is full, and never written again.
type Page struct {
	prefix
	page, users int
	idle        *list.Element // set while it has no users
}

// prefixAt names the sequence's first page that is not shared. text must reach its end.
func (s *Sequence) prefixAt(text []int) prefix {
	at := prefix{key: s.key}
	if len(s.shared) > 0 {
		at = prefix{parent: s.shared[len(s.shared)-1]}
	}
	for i, token := range text[len(s.shared)*backend.PageSize:][:backend.PageSize] {
		at.tokens[i] = int32(token)
	}
	return at
}

// Restore starts a sequence with as many whole pages of text as were published under the key.
func (p *Pool) Restore(key string, text []int) (s *Sequence, reused int) {
	s = &Sequence{pool: p, key: sha256.Sum256([]byte(key))}
	for s.place.Committed+backend.PageSize <= len(text) {
		found := p.published[s.prefixAt(text)]
		if found == nil {
			break
		}
		s.use(found)
		s.place.Pages, s.place.Committed = append(s.place.Pages, found.page), s.place.Committed+backend.PageSize
	}
	return s, s.place.Committed
}

// PageBefore returns the page that ends after so many tokens, which must have been restored or published.
// Sequences have the same one only if their texts agree up to there.
func (s *Sequence) PageBefore(tokens int) *Page { return s.shared[tokens/backend.PageSize-1] }

func (s *Sequence) use(page *Page) {
	if page.idle != nil {
		s.pool.idle.Remove(page.idle)
	}
	page.users, page.idle, s.shared = page.users+1, nil, append(s.shared, page)
}

// Publish offers the full committed pages to later sequences. Row i must depend on
// text[:i+1] alone. Where another sequence was first, this one takes that page for its own.
func (s *Sequence) Publish(text []int) {
	p := s.pool
	for p.mostIdle > 0 && (len(s.shared)+1)*backend.PageSize <= s.place.Committed {
		at, own := s.prefixAt(text), &s.place.Pages[len(s.shared)]
		if first := p.published[at]; first != nil {
			p.free, *own = append(p.free, *own), first.page
		} else {
			p.published[at] = &Page{prefix: at, page: *own}
		}
		s.use(p.published[at])
	}
}

// Withdraw keeps the sequence's pages from later ones, since they may be spoiled.
func (s *Sequence) Withdraw() {
	for _, page := range s.shared {
		s.pool.unpublish(page)
	}
}

func (p *Pool) unpublish(page *Page) {
	if p.published[page.prefix] == page {
		delete(p.published, page.prefix)
	}
}

// release must be called for later pages first, so that a page outlasts those that follow it.
func (p *Pool) release(page *Page) {
	if page.users--; page.users == 0 {
		page.idle = p.idle.PushBack(page)
	}
	for p.idle.Len() > p.mostIdle {
		p.evict()
	}
}

// evict frees the page that has been idle for longest.
func (p *Pool) evict() {
	page := p.idle.Remove(p.idle.Front()).(*Page)
	p.unpublish(page)
	p.free = append(p.free, page.page)
}
