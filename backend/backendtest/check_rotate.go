package backendtest

import (
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

func rotateParts() []part {
	return []part{
		{"Rotate/halves", func(p *probe) { checkRotate(p, false) }},
		{"Rotate/adjacent", func(p *probe) { checkRotate(p, true) }},
	}
}

// sequence returns a sequence on pages that start at first, with all its tentative tokens new.
func sequence(first, committed int, parents ...int) backend.Sequence {
	pages := (committed + len(parents) + backend.PageSize - 1) / backend.PageSize
	return backend.Sequence{Pages: interval(first, first+pages), Committed: committed, Parents: parents, New: len(parents)}
}

func chainParents(length int) []int { return interval(-1, length-1) }

// positions returns the position of each new token.
func positions(batch backend.Batch) (all []int) {
	for _, s := range batch {
		for i := len(s.Parents) - s.New; i < len(s.Parents); i++ {
			position := s.Committed
			for parent := s.Parents[i]; parent >= 0; parent = s.Parents[parent] {
				position++
			}
			all = append(all, position)
		}
	}
	return all
}

func checkRotate(p *probe, adjacent bool) {
	batch := backend.Batch{
		sequence(0, 0, chainParents(35)...),
		sequence(10, 30, -1, -1, 0, 1, 1, 4, 2),
		sequence(20, 5, -1, 0),
		sequence(30, 63, -1, 0, 0, 2, 1, -1),
		// So far out, the rounding of the angle to float32 shows.
		sequence(40, 131_000, -1, 0),
	}
	batch[2].New, batch[3].New = 0, 3
	// One plan serves every table.
	plan, at := p.plan(batch...), positions(batch)

	for _, shape := range []struct {
		heads, pairs int
		scale        float32
	}{{1, 1, 1}, {3, 5, 1.25}, {2, 32, 1}, {4, 32, 0.7}} {
		p.stage = fmt.Sprintf("%d heads of %d pairs", shape.heads, shape.pairs)
		t := backend.RotaryTable{Scale: shape.scale, Adjacent: adjacent}
		for range shape.pairs {
			t.Frequencies = append(t.Frequencies, float32(math.Pow(1e4, -p.random.Float64())))
		}
		rotary, x := p.newRotary(t), p.normal(len(at)*shape.heads, 2*shape.pairs)
		x.row(3)[1] = nan
		rotate := func(x grid, plan backend.Plan) grid {
			defer p.freeViews()
			p.strided = !p.strided
			heads := p.updated(x)
			p.Rotate(heads, rotary, plan)
			return p.result(heads)
		}

		whole := rotate(x, plan)
		expect(x.rows, x.cols, func(i, j int) estimate { return rotated(t, x.row(i), j, at[i/shape.heads]) }).check(whole)
		checkBits(rotate(x, plan), whole, "at the plan's first use")
		for token := len(at) - 1; token >= 0; token -= 4 {
			from, to := token*shape.heads, (token+1)*shape.heads
			checkBits(rotate(x.slice(from, to), p.plan(sequence(0, at[token], -1))), whole.slice(from, to), "in the whole batch")
		}
	}
}

// rotated returns value j of a head at a position.
func rotated(t backend.RotaryTable, head []float32, j, position int) estimate {
	pairs := len(t.Frequencies)
	pair, partner := j%pairs, (j+pairs)%(2*pairs)
	if t.Adjacent {
		pair, partner = j/2, j^1
	}
	sin, cos := math.Sincos(float64(float32(float32(position) * t.Frequencies[pair])))
	if j < partner {
		sin = -sin
	}
	own, other := float64(t.Scale)*float64(head[j]), float64(t.Scale)*float64(head[partner])
	// Two units in the last place for the sine, and three operations after it.
	return estimate{own*cos + other*sin, 7 * reference.Roundoff * (math.Abs(own) + math.Abs(other))}
}
