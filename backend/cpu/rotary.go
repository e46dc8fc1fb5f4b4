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
		return nil, errors.New("cpu: the rotary table has no frequencies, or a scale of 0")
	}
	table.Frequencies = slices.Clone(table.Frequencies)
	return &rotary{ownership{b}, table}, nil
}

// Rotate implements [backend.Backend].
func (b *Backend) Rotate(heads backend.Tensor, table backend.Rotary, batch backend.Plan) {
	x, r, p := b.matrix(heads), held[rotary](b, table), held[plan](b, batch)
	pairs := len(r.Frequencies)
	if !b.require(x.cols == 2*pairs && len(p.tokens) > 0 && x.rows%len(p.tokens) == 0, "Rotate: the shape does not fit the table or the plan") {
		return
	}
	turns, perToken := p.turnsOf(r), x.rows/len(p.tokens)
	step, partner := 1, pairs
	if r.Adjacent {
		step, partner = 2, 1
	}
	b.eachRow(x.rows, x.cols, func(_ *worker, i int) {
		row := x.row(i)
		for pair, t := range turns[i/perToken*pairs:][:pairs] {
			first, second := &row[pair*step], &row[pair*step+partner]
			*first, *second = *first*t.Cos-*second*t.Sin, *second*t.Cos+*first*t.Sin
		}
	})
}

// turnsOf computes the sines once for all layers.
func (p *plan) turnsOf(r *rotary) []positions.Turn {
	if turns, ok := p.turns[r]; ok {
		return turns
	}
	turns := make([]positions.Turn, 0, len(p.tokens)*len(r.Frequencies))
	for _, t := range p.tokens {
		turns = positions.AppendTurns(turns, r.RotaryTable, t.Seen()-1)
	}
	p.turns[r] = turns
	return turns
}
