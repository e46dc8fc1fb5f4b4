package cpu

import (
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/positions"
)

type rotary struct {
	ownership
	backend.RotaryTable
}

// NewRotary implements [backend.Backend].
func (b *Backend) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	if len(table.Frequencies) == 0 || table.Scale == 0 {
		return nil, errors.New("the rotary table has no frequencies, or a scale of 0")
	}
	table.Frequencies = slices.Clone(table.Frequencies)
	return &rotary{ownership{b}, table}, nil
}

// Rotate implements [backend.Backend].
func (b *Backend) Rotate(heads backend.Tensor, table backend.Rotary, batch backend.Plan) {
	x, r, p := b.matrix(heads), held[rotary](b, table), held[plan](b, batch)
	pairs := len(r.Frequencies)
	if !b.require(x.cols == 2*pairs && len(p.tokens) > 0 && x.rows%len(p.tokens) == 0, "in Rotate, the shape does not fit the table or the plan") {
		return
	}
	turns, perToken := p.turnsOf(r), x.rows/len(p.tokens)
	b.eachRow(x.rows, x.cols, func(w *worker, i int) {
		if row, own := x.row(i), turns[i/perToken*x.cols:][:x.cols]; r.Adjacent {
			w.rotateAdjacent(row, own)
		} else {
			w.rotate(row[:pairs], row[pairs:], own[:pairs], own[pairs:])
		}
	})
}

// turnsOf computes the sines once for all layers. Each token has a row like a head's,
// with the cosine where a pair has its first value, and the sine where it has its second.
func (p *plan) turnsOf(r *rotary) []float32 {
	if rows, ok := p.turns[r]; ok {
		return rows
	}
	pairs := len(r.Frequencies)
	step, partner := 1, pairs
	if r.Adjacent {
		step, partner = 2, 1
	}
	rows, turns := make([]float32, len(p.tokens)*2*pairs), make([]positions.Turn, 0, pairs)
	for i, t := range p.tokens {
		row := rows[i*2*pairs:]
		for pair, turn := range positions.AppendTurns(turns, r.RotaryTable, t.Seen()-1) {
			row[pair*step], row[pair*step+partner] = turn.Cos, turn.Sin
		}
	}
	p.turns[r] = rows
	return rows
}
