package gpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A blocking has a group of queries for each token and head of the cache, up to so many queries
// in a block, and a window of so many positions.
type blocking struct{ group, most, window int }

// A schedule shares out a plan's attention, by blocks of queries and by splits of the context.
type schedule struct {
	blocks      sharedParam[kernels.QueryBlock]
	splitEnds   sharedParam[int32]
	splitRanges sharedParam[kernels.SplitRange] // by token
	// splits is no fewer than any block reaches into. Some are spare, so that a graph lasts.
	splits int
}

func (p *plan) schedule(by blocking) *schedule {
	if s := p.schedules[by]; s != nil {
		return s
	}
	s := new(schedule)
	s.blocks.values = queryBlocks(p.tokens.values, by)
	var ends []int32
	for end := 0; end < p.longest; ends = append(ends, int32(end)) {
		end += splitLength(end, by.window)
	}
	ranges := make([]kernels.SplitRange, p.count())
	for i, t := range p.tokens.values {
		first, _ := slices.BinarySearch(ends, t.Seen-int32(by.window)+1)
		last, _ := slices.BinarySearch(ends, t.Seen)
		ranges[i] = kernels.SplitRange{First: int32(first), Count: int32(last + 1 - first)}
	}
	for _, block := range s.blocks.values {
		first, last := ranges[int(block.First)/by.group], ranges[int(block.First+block.Count-1)/by.group]
		s.splits = max(s.splits, int(last.First+last.Count-first.First))
	}
	const spareUpTo = 4
	if s.splits > 1 {
		s.splits = roundUp(s.splits, spareUpTo)
	}
	// A spare split is empty, and may lie past the longest context.
	s.splitEnds.values = append(ends, slices.Repeat(ends[len(ends)-1:], s.splits-1)...)
	s.splitRanges.values, p.schedules[by] = ranges, s
	return s
}

const shortestSplit = 128

// splitLength fixes the positions at which contexts are cut. Short splits serve short contexts,
// and long ones keep partial results few. They stop growing once the window is full.
func splitLength(start, window int) int {
	switch position := min(start, window-1); {
	case position < 2<<10:
		return shortestSplit
	case position < 32<<10:
		return 512
	}
	return 2048
}

// queryBlocks lets the tokens of a chain share blocks. One on a branch sees other rows, and has its own.
func queryBlocks(tokens []kernels.Token, by blocking) (blocks []kernels.QueryBlock) {
	for first, end := 0, 1; first < len(tokens); end++ {
		if end < len(tokens) && tokens[end].Pages == tokens[first].Pages && tokens[end].Span == tokens[end].Seen {
			continue
		}
		for query := first * by.group; query < end*by.group; query += by.most {
			blocks = append(blocks, kernels.QueryBlock{First: int32(query), Count: int32(min(by.most, end*by.group-query))})
		}
		first = end
	}
	return blocks
}
