package target

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A piece is consecutive rows of a pass, which go through the layers together. While one
// stage of a pipeline has a piece, the stage before it can take the next.
type piece struct {
	rows   []cache.Rows
	tokens nn.Tokens
	length int
	// These count rows from the piece's first.
	outputs []int
	members []member
	images  []imageRows
	// logits are the pass's rows for those outputs.
	logits span
}

// pieces cuts the pass evenly. A step that is cut becomes two, the second extending the first.
func (p *pass) pieces(tokens nn.Tokens, count int) []piece {
	pieces := make([]piece, count)
	for i := range pieces {
		pieces[i] = p.piece(tokens, len(p.tokens)*i/count, len(p.tokens)*(i+1)/count)
	}
	return pieces
}

func (p *pass) piece(tokens nn.Tokens, from, to int) piece {
	part := piece{tokens: tokens.Slice(from, to), length: to - from}
	part.logits.from, _ = slices.BinarySearch(p.outputs, from)
	part.logits.to, _ = slices.BinarySearch(p.outputs, to)
	for _, row := range p.outputs[part.logits.from:part.logits.to] {
		part.outputs = append(part.outputs, row-from)
	}
	for _, rows := range p.images {
		if rows = rows.within(from, to); rows.from < rows.to {
			part.images = append(part.images, rows)
		}
	}
	for _, s := range p.members {
		first, end := max(s.rows.from, from), min(s.rows.to, to)
		if first >= end {
			continue
		}
		part.rows = append(part.rows, s.cacheRows.Slice(first-s.rows.from, end-s.rows.from))
		s.hidden, s.rows = s.hidden.Slice(first-s.rows.from, end-s.rows.from), span{first - from, end - from}
		part.members = append(part.members, s)
	}
	return part
}
