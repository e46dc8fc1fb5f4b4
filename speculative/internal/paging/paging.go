// Package paging shares out the pages of a backend's cache among sequences, and keeps
// those of finished ones for others that begin alike.
package paging

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
)

// A Pool holds the pages that no sequence is using.
type Pool struct {
	backend backend.Backend
	cache   backend.Cache
	pages   int   // in all
	touched int   // pages from here on were never used, and may have no memory yet
	free    []int // below touched

	published map[prefix]*Page
	idle      list.List // of those without users, oldest first
	mostIdle  int
}

// MostPages is the size of a cache without a limit.
const MostPages = 1 << 30 / backend.PageSize

// NewPool returns a pool over a cache of [MostPages]. It keeps no prefixes.
func NewPool(b backend.Backend, cache backend.Cache) *Pool {
	return &Pool{backend: b, cache: cache, pages: MostPages, published: make(map[prefix]*Page)}
}

// Limit sets the tokens that the pool holds in all, or with 0 has no limit, and how many of
// them may be prefixes that no sequence is using. It must come before any is used.
func (p *Pool) Limit(tokens, idleTokens int) error {
	const most = MostPages * backend.PageSize
	if tokens < 0 || idleTokens < 0 || p.touched > 0 {
		return fmt.Errorf("%w: the cache's limits, %d and %d tokens, must not be negative or be set after its first use", speculative.ErrInvalid, tokens, idleTokens)
	}
	p.pages, p.mostIdle = pagesFor(min(cmp.Or(tokens, most), most)), pagesFor(min(idleTokens, most))
	return nil
}

// Cache returns the cache that the pages belong to.
func (p *Pool) Cache() backend.Cache { return p.cache }

// A Sequence is one text's place in the cache.
type Sequence struct {
	pool   *Pool
	place  backend.Sequence
	key    keyHash
	shared []*Page // its first pages
}

// Length returns the numbers of committed and tentative tokens.
func (s *Sequence) Length() (committed, tentative int) {
	return s.place.Committed, len(s.place.Parents)
}

// Extend makes room for more tentative tokens, and returns the sequence's part of their batch.
func (s *Sequence) Extend(parents []int) (backend.Sequence, error) {
	p := s.pool
	tokens := s.place.Committed + len(s.place.Parents) + len(parents)
	missing := pagesFor(tokens) - len(s.place.Pages)
	if missing > len(p.free)+p.pages-p.touched+p.idle.Len() {
		return backend.Sequence{}, fmt.Errorf("%w: the cache of %d tokens is full", speculative.ErrContextLength, p.pages*backend.PageSize)
	}
	for range missing {
		if len(p.free) == 0 && p.touched < p.pages {
			p.free, p.touched = append(p.free, p.touched), p.touched+1
		} else if len(p.free) == 0 {
			p.evict()
		}
		last := len(p.free) - 1
		s.place.Pages, p.free = append(s.place.Pages, p.free[last]), p.free[:last]
	}
	s.place.Parents, s.place.New = append(s.place.Parents, parents...), len(parents)
	return s.place, nil
}

// Commit keeps the tentative tokens of path, moves them up behind the committed
// ones, and drops the rest.
func (s *Sequence) Commit(path []int) error {
	if !speculative.IsPath(s.place.Parents, path) {
		return fmt.Errorf("%w: %v is not a path of tentative tokens", speculative.ErrInvalid, path)
	}
	var moves []backend.Move
	for i, node := range path {
		if node != i {
			moves = append(moves, backend.Move{From: s.place.Slot(s.place.Committed + node), To: s.place.Slot(s.place.Committed + i)})
		}
	}
	if len(moves) > 0 {
		s.pool.backend.MoveSlots(s.pool.cache, moves)
	}
	s.Truncate(s.place.Committed + len(path))
	return nil
}

// Truncate keeps the first length tokens as committed, and gives back the pages
// after them. Any tentative tokens among those must form a chain, and no published page may be cut.
func (s *Sequence) Truncate(length int) {
	kept := pagesFor(length)
	s.pool.free = append(s.pool.free, s.place.Pages[max(kept, len(s.shared)):]...)
	for ; len(s.shared) > kept; s.shared = s.shared[:len(s.shared)-1] {
		s.pool.release(s.shared[len(s.shared)-1])
	}
	s.place = backend.Sequence{Pages: slices.Clip(s.place.Pages[:kept]), Committed: length}
}

func pagesFor(tokens int) int { return (tokens + backend.PageSize - 1) / backend.PageSize }
