package cpu

import (
	"errors"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

type rotary struct {
	holding
	backend.RotaryTable
}

type turn struct{ cos, sin float32 }

// NewRotary implements [backend.Backend].
func (b *Backend) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	if b.pool == nil {
		return nil, errClosed
	}
	if len(table.Frequencies) == 0 {
		return nil, errors.New("cpu: the rotary table has no frequencies")
	}
	table.Frequencies = slices.Clone(table.Frequencies)
	return &rotary{holding{b}, table}, nil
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
			*first, *second = *first*t.cos-*second*t.sin, *second*t.cos+*first*t.sin
		}
	})
}

// turnsOf computes the sines once for all layers.
func (p *plan) turnsOf(r *rotary) []turn {
	if turns, ok := p.turns[r]; ok {
		return turns
	}
	turns := make([]turn, 0, len(p.tokens)*len(r.Frequencies))
	for _, t := range p.tokens {
		for _, frequency := range r.Frequencies {
			sin, cos := math.Sincos(float64(float32(float32(t.seen()-1) * frequency)))
			turns = append(turns, turn{float32(cos) * r.Scale, float32(sin) * r.Scale})
		}
	}
	p.turns[r] = turns
	return turns
}
