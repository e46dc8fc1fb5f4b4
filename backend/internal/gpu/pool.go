package gpu

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

const alignment = 256

// A span is device memory.
type span struct {
	address uint64
	size    int
}

func (s span) end() uint64 { return s.address + uint64(s.size) }

// A pool shares out one allocation. What lasts comes from its low end and tensors from its
// high end, so that a repeated step finds the same addresses while the cache grows.
type pool struct {
	size int
	free []span // ascending, and never touching
	// taken, if set, collects the distinct spans that come from the high end.
	taken *[]span
}

func newPool(whole span) pool { return pool{size: whole.size, free: []span{whole}} }

func (p *pool) takeLow(size int) (span, error) {
	size = roundUp(size, alignment)
	for i, gap := range p.free {
		if gap.size >= size {
			p.shrink(i, span{gap.address + uint64(size), gap.size - size})
			return span{gap.address, size}, nil
		}
	}
	return span{}, p.shortOf(size)
}

func (p *pool) takeHigh(size int) (span, error) {
	size = roundUp(size, alignment)
	for i, gap := range slices.Backward(p.free) {
		if gap.size >= size {
			p.shrink(i, span{gap.address, gap.size - size})
			s := span{gap.end() - uint64(size), size}
			if p.taken != nil && !slices.Contains(*p.taken, s) {
				*p.taken = append(*p.taken, s)
			}
			return s, nil
		}
	}
	return span{}, p.shortOf(size)
}

func (p *pool) shrink(i int, rest span) {
	if p.free[i] = rest; rest.size == 0 {
		p.free = slices.Delete(p.free, i, i+1)
	}
}

func (p *pool) shortOf(size int) error {
	return &backend.MemoryError{Needed: int64(size), Free: p.freeBytes()}
}

func (p *pool) freeBytes() (total int64) {
	for _, gap := range p.free {
		total += int64(gap.size)
	}
	return total
}

func (p *pool) isFree(s span) bool {
	return s.size == 0 || slices.ContainsFunc(p.free, func(gap span) bool { return gap.address <= s.address && s.end() <= gap.end() })
}

func (p *pool) give(s span) {
	if s.size == 0 {
		return
	}
	from, _ := slices.BinarySearchFunc(p.free, s, func(a, b span) int { return cmp.Compare(a.address, b.address) })
	to := from
	if to < len(p.free) && p.free[to].address == s.end() {
		s.size, to = s.size+p.free[to].size, to+1
	}
	if from > 0 && p.free[from-1].end() == s.address {
		s, from = span{p.free[from-1].address, p.free[from-1].size + s.size}, from-1
	}
	p.free = slices.Replace(p.free, from, to, s)
}
