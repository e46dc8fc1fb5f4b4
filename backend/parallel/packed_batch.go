package parallel

import (
	"encoding/binary"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A packedBatch is a copy of a batch whose pages travel as runs. A long context has thousands of
// pages in every pass, mostly neighbours, and sending them one by one would keep the cards waiting.
type packedBatch struct {
	// Sequences are sent without their Pages. Only the number of each one's pages is kept.
	Sequences backend.Batch
	Counts    []int
	// Runs has two varints for each run of pages: its first page, and its length, which is negative if it descends.
	Runs []byte
}

func packBatch(batch backend.Batch) *packedBatch {
	p := &packedBatch{Sequences: slices.Clone(batch), Counts: make([]int, len(batch))}
	for i, s := range batch {
		p.Counts[i], p.Sequences[i].Pages, p.Sequences[i].Parents = len(s.Pages), nil, slices.Clone(s.Parents)
		for pages := s.Pages; len(pages) > 0; {
			length, step := 1, 1
			if len(pages) > 1 && pages[1] < pages[0] {
				step = -1
			}
			for length < len(pages) && pages[length] == pages[length-1]+step {
				length++
			}
			p.Runs, pages = binary.AppendVarint(binary.AppendVarint(p.Runs, int64(pages[0])), int64(length*step)), pages[length:]
		}
	}
	return p
}

// unpack puts the pages in memory that the next call uses again.
func (p *packedBatch) unpack(memory *[]int) backend.Batch {
	pages, runs := (*memory)[:0], p.Runs
	next := func() int {
		value, size := binary.Varint(runs)
		runs = runs[size:]
		return int(value)
	}
	for len(runs) > 0 {
		page, length := next(), next()
		step := min(max(length, -1), 1)
		for i := range length * step {
			pages = append(pages, page+i*step)
		}
	}
	batch := slices.Clone(p.Sequences)
	*memory = pages
	for i, count := range p.Counts {
		batch[i].Pages, pages = pages[:count:count], pages[count:]
	}
	return batch
}
