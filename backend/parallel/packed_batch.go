package parallel

import (
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
)

// A packedBatch is a copy of a batch whose pages travel as plain bytes. A long context has thousands in
// every pass, and encoding them one by one would keep the cards waiting.
type packedBatch struct {
	// Sequences lack their Pages, of which each has so many.
	Sequences backend.Batch
	Counts    []int
	Pages     []byte
}

const intBytes = int(unsafe.Sizeof(int(0)))

func packBatch(batch backend.Batch) *packedBatch {
	p, lists := &packedBatch{Sequences: slices.Clone(batch), Counts: make([]int, len(batch))}, make([][]int, len(batch))
	for i, s := range batch {
		lists[i], p.Counts[i], p.Sequences[i].Pages, p.Sequences[i].Parents = s.Pages, len(s.Pages), nil, slices.Clone(s.Parents)
	}
	p.Pages = bytesOf(slices.Concat(lists...))
	return p
}

func (p *packedBatch) unpack() backend.Batch {
	batch, pages := slices.Clone(p.Sequences), unsafe.Slice((*int)(unsafe.Pointer(unsafe.SliceData(p.Pages))), len(p.Pages)/intBytes)
	for i, count := range p.Counts {
		batch[i].Pages, pages = pages[:count:count], pages[count:]
	}
	return batch
}
