package main

import (
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

func (r *report) timePicks(ctx context.Context) error {
	r.printf("Rows of %d logits from the standard normal distribution.\n", r.timed.Vocabulary)
	r.printf("rule\trows\tµs\n")
	return r.card.use(func(b backend.Backend) error {
		picker, ok := b.(backend.Picker)
		if !ok {
			return errors.New("the backend does not pick tokens")
		}
		m := r.maker(b)
		for _, rule := range []struct {
			name string
			backend.PickRule
		}{
			{"greedy", backend.PickRule{}},
			{"temperature 1", backend.PickRule{Temperature: 1}},
			{"top-p 0.95", backend.PickRule{Temperature: 1, TopP: 0.95}},
			{"top-k 50, top-p 0.95", backend.PickRule{Temperature: 1, TopK: 50, TopP: 0.95}},
		} {
			for _, rows := range []int{1, 4} {
				logits, dst, rules := m.Gaussian(rows, r.timed.Vocabulary), m.Tensor(rows, 1), slices.Repeat([]backend.PickRule{rule.PickRule}, rows)
				seconds, err := r.secondsEach(ctx, m, 1, func(int) {
					rules[0].Key++
					picker.Pick(dst, logits, nil, rules)
				})
				if err != nil {
					return err
				}
				r.printf("%s\t%d\t%.1f\n", rule.name, rows, 1e6*seconds)
			}
		}
		return nil
	})
}
