// Package paging shares out the pages of a backend's cache among sequences.
package paging

import (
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
}

// NewPool returns a pool over a cache of so many pages.
func NewPool(b backend.Backend, cache backend.Cache, pages int) *Pool {
	return &Pool{backend: b, cache: cache, pages: pages}
}

// Cache returns the cache that the pages belong to.
func (p *Pool) Cache() backend.Cache { return p.cache }

// A Sequence is one text's place in the cache.
type Sequence struct {
	pool  *Pool
	place backend.Sequence
}

// NewSequence returns an empty sequence.
func (p *Pool) NewSequence() *Sequence { return &Sequence{pool: p} }

// Length returns the numbers of committed and tentative tokens.
func (s *Sequence) Length() (committed, tentative int) {
	return s.place.Committed, len(s.place.Parents)
}

// Extend makes room for more tentative tokens, and returns the sequence's part of their batch.
func (s *Sequence) Extend(parents []int) (backend.Sequence, error) {
	p := s.pool
	tokens := s.place.Committed + len(s.place.Parents) + len(parents)
	missing := pagesFor(tokens) - len(s.place.Pages)
	if missing > len(p.free)+p.pages-p.touched {
		return backend.Sequence{}, fmt.Errorf("%w: the cache of %d tokens is full", speculative.ErrContextLength, p.pages*backend.PageSize)
	}
	for range missing {
		if len(p.free) == 0 {
			p.free, p.touched = append(p.free, p.touched), p.touched+1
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
// after them. Any tentative tokens among those must form a chain.
func (s *Sequence) Truncate(length int) {
	kept := pagesFor(length)
	s.pool.free = append(s.pool.free, s.place.Pages[kept:]...)
	s.place = backend.Sequence{Pages: slices.Clip(s.place.Pages[:kept]), Committed: length}
}

func pagesFor(tokens int) int { return (tokens + backend.PageSize - 1) / backend.PageSize }
