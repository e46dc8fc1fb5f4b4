package cache

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
)

// A Sequence is one text's place in the cache.
type Sequence struct {
	cache  *Cache
	tables []*pageTable // one for each pool
	state  *state       // nil without recurrent layers

	// text holds the committed tokens, and then the tentative ones. settled counts the first tentative tokens, which
	// the next commit must keep.
	text, parents      []int
	committed, settled int
	prefixes           prefixChain
}

// Open starts a sequence for a prompt. It reuses the longest prefix, of up to maxReused tokens, that every layer has
// kept under the key. What a layer caches for token i must depend only on prompt[:i+1] and the images that begin
// there.
func (c *Cache) Open(key string, prompt []int, images []speculative.Image, maxReused int) *Sequence {
	s := &Sequence{cache: c, prefixes: c.newChain(key, slices.Clone(images))}
	s.prefixes.extend(prompt[:maxReused])
	names, resumable := s.prefixes.pages, make([][]bool, len(c.pools))
	for i, pool := range c.pools {
		resumable[i] = pool.resumable(names)
	}
	seen, pages := 0, len(names)
	for ; pages > 0; pages-- {
		if !slices.ContainsFunc(resumable, func(at []bool) bool { return !at[pages-1] }) {
			if seen = max(seen, pages); c.states == nil || c.states.published[names[pages-1]] != nil {
				break
			}
		}
	}
	s.prefixes.pages, s.committed = names[:pages], pages*backend.PageSize
	s.text = slices.Clone(prompt[:s.committed])
	for _, pool := range c.pools {
		s.tables = append(s.tables, pool.resume(s.prefixes.pages, len(prompt)))
	}
	if c.states != nil {
		s.state = c.states.resume(s.prefixes.pages, seen*backend.PageSize, len(prompt))
	}
	return s
}

// Length returns the numbers of committed and tentative tokens.
func (s *Sequence) Length() (committed, tentative int) { return s.committed, len(s.parents) }

// Extend makes room for more tentative tokens, and returns their rows for [Cache.Plan]. The next commit must keep
// the first settled of them.
func (s *Sequence) Extend(tokens, parents []int, settled int) (Rows, error) {
	if slices.Min(parents) < s.settled-1 {
		return Rows{}, fault.Errorf(speculative.ErrInvalid, "a token does not descend from the settled ones")
	}
	pages := pagesFor(len(s.text) + len(tokens))
	for _, t := range s.tables {
		if pages-len(t.pages) > t.pool.available() {
			return Rows{}, fault.Errorf(speculative.ErrContextLength, "the cache of %d tokens is full", t.pool.pages*backend.PageSize)
		}
	}
	for _, t := range s.tables {
		t.grow(pages)
	}
	from := len(s.parents)
	s.text, s.parents, s.settled = append(s.text, tokens...), append(s.parents, parents...), s.settled+settled
	return Rows{s, from, len(s.parents)}, nil
}

// Rename sets the last tentative tokens, whose ids were not known when they were added.
func (s *Sequence) Rename(tokens []int) { copy(s.text[len(s.text)-len(tokens):], tokens) }

// Commit keeps the tentative tokens of path, moves them up behind the committed ones, and drops the rest.
func (s *Sequence) Commit(path []int) error {
	if len(path) < s.settled {
		return fault.Errorf(speculative.ErrInvalid, "the path %v lacks some of the %d settled tokens", path, s.settled)
	}
	if !speculative.IsPath(s.parents, path) {
		return fault.Errorf(speculative.ErrInvalid, "%v is not a path of tentative tokens", path)
	}
	for _, t := range s.tables {
		place := backend.Sequence{Pages: t.numbers}
		var moves []backend.Move
		for i, node := range path {
			if node != i {
				moves = append(moves, backend.Move{From: place.Slot(s.committed + node), To: place.Slot(s.committed + i)})
			}
		}
		if len(moves) > 0 {
			s.cache.model.Backend().MoveSlots(t.pool.cache, moves)
		}
	}
	for i, node := range path {
		s.text[s.committed+i] = s.text[s.committed+node]
	}
	if s.state != nil {
		s.state.commit(path)
	}
	s.Keep(len(path))
	return nil
}

// Keep commits the given number of tentative tokens, which must form a chain. The model must have no recurrent
// layers.
func (s *Sequence) Keep(tokens int) {
	s.committed += tokens
	s.text, s.parents, s.settled = s.text[:s.committed], nil, 0
	for _, t := range s.tables {
		t.shrink(pagesFor(s.committed))
		t.slide(s.committed)
	}
}

// Publish offers what is committed to later sequences. Its passes must be over.
func (s *Sequence) Publish() {
	s.prefixes.extend(s.text[:s.committed])
	for _, t := range s.tables {
		t.publish(s.prefixes.pages)
	}
	if s.state != nil {
		s.state.publish(s.prefixes.pages)
	}
}

// Close gives back all that was not published. It must be called once.
func (s *Sequence) Close() {
	for _, t := range s.tables {
		t.shrink(0)
	}
	if s.state != nil {
		s.state.close()
	}
}
