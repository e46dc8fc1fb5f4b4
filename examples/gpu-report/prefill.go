package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
)

func (r *report) timePrefill(ctx context.Context) error {
	r.printf("A prompt of %d tokens. The whole layer has INT4 experts and the rest in BF16, with attention counted in its absorbed form.\n", r.promptTokens)
	r.printf("format\tmultiply\tms\t" + arithmeticHeadings + "\n")
	return r.card.use(func(b backend.Backend) error {
		for _, format := range []quant.Format{quant.BF16, quant.Int4} {
			for _, p := range multiplies(r.timed) {
				if err := r.timePromptMultiply(ctx, r.maker(b), format, p); err != nil {
					return fmt.Errorf("%s in %s: %w", p.name, format, err)
				}
			}
		}
		return r.timePromptLayer(ctx, b)
	})
}

func (r *report) timePromptMultiply(ctx context.Context, m *madeup.Maker, format quant.Format, p multiply) error {
	const calls = 4
	defer m.Release()
	call := p.prepare(m, format, m.Gaussian(r.promptTokens, p.inputs))
	seconds, err := r.seconds(ctx, m, calls, func(int) { call(r.promptTokens) })
	if err == nil {
		r.printf("%s\t%s\t%.3f\t%s\n", format, p.name, 1e3*seconds, r.arithmetic(float64(m.Values)*float64(r.promptTokens), seconds, prefillGoal))
	}
	return err
}

func (r *report) timePromptLayer(ctx context.Context, b backend.Backend) error {
	l, err := newLayer(r.maker(b))
	seconds, s, m := 0.0, r.timed, r.maker(b)
	if l != nil {
		seconds, err = r.timePass(ctx, m, l, r.promptTokens)
	}
	if l == nil && err == nil || errors.As(err, new(*backend.MemoryError)) {
		r.printf("both\twhole layer\tdoes not fit\n")
		return nil
	}
	if err == nil {
		tokens := float64(r.promptTokens)
		multiplyAdds := tokens*float64(l.tokenValues) + tokens*(tokens+1)/2*float64(s.Heads*(s.LatentWidth()+s.LatentRank))
		r.printf("both\twhole layer\t%.3f\t%s\n", 1e3*seconds, r.arithmetic(multiplyAdds, seconds, prefillGoal))
	}
	return err
}
