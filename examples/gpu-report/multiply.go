package main

import (
	"context"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
)

// A multiply is one call of a Kimi layer: x times a matrix for each of outputs or, without any, the chosen experts.
type multiply struct {
	name    string
	inputs  int
	outputs []int
}

func multiplies(s madeup.Sizes) []multiply {
	return []multiply{
		{"q_a and kv_a", s.Hidden, []int{s.QueryRank, s.LatentWidth()}},
		{"q_b", s.QueryRank, []int{s.QueryWidth()}},
		{"o", s.AttentionWidth(), []int{s.Hidden}},
		{"shared gate and up", s.Hidden, []int{s.ExpertWidth, s.ExpertWidth}},
		{"shared down", s.ExpertWidth, []int{s.Hidden}},
		{"dense gate and up", s.Hidden, []int{s.DenseWidth, s.DenseWidth}},
		{fmt.Sprint(s.Chosen, " experts"), s.Hidden, nil},
	}
}

// prepare makes new weights, and returns their call on the first rows of x.
func (p multiply) prepare(m *madeup.Maker, format quant.Format, x backend.Tensor) func(rows int) {
	if p.outputs == nil {
		return m.Mixture(format, x)
	}
	return m.Products(format, x, p.outputs...)
}

func (r *report) timeMultiplies(ctx context.Context) error {
	r.printf("Copies of each weight take turns through %.1f GB. Sizes include scales.\n", float64(r.rotationBytes)/1e9)
	r.printf("format\tmultiply\tMB\tone row, µs\t" + bandwidthHeadings + "\t4 rows\tgoal\n")
	return r.card.use(func(b backend.Backend) error {
		for _, format := range []quant.Format{quant.BF16, quant.FP8, quant.Int4, quant.MXFP4, quant.NVFP4} {
			for _, p := range multiplies(r.timed) {
				if err := r.timeMultiply(ctx, r.maker(b), format, p); err != nil {
					return fmt.Errorf("%s in %s: %w", p.name, format, err)
				}
			}
		}
		return nil
	})
}

func (r *report) timeMultiply(ctx context.Context, m *madeup.Maker, format quant.Format, p multiply) error {
	defer m.Release()
	x := m.Gaussian(4, p.inputs)
	var copies []func(rows int)
	for m.Bytes < r.rotationBytes {
		copies = append(copies, p.prepare(m, format, x))
	}
	one, err := r.secondsEach(ctx, m, len(copies), func(turn int) { copies[turn](1) })
	if err != nil {
		return err
	}
	four, err := r.secondsEach(ctx, m, len(copies), func(turn int) { copies[turn](4) })
	if err != nil {
		return err
	}
	bytes := m.Bytes / len(copies)
	r.printf("%s\t%s\t%.1f\t%.1f\t%s\t%.2fx\t%.2fx%s\n", format, p.name, float64(bytes)/1e6, 1e6*one,
		r.bandwidth(bytes, one, oneRowGoals[format]), four/one, fourRowsGoal, r.judge(four <= fourRowsGoal*one))
	return nil
}
