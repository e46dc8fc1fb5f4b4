package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/parallel/paralleltest"
)

// checkSharding runs the collective's conformance check, and then the small model in each kind of layout.
func (r *report) checkSharding(ctx context.Context) error {
	n := r.ranks()
	if n == 1 {
		return errOneCard
	}
	if err := r.eachLink(func(l link) error { return r.checkCollective(ctx, n, l) }); err != nil {
		return err
	}
	return r.withCheckpoint(func(dir string, prompt []int) error {
		var faults []error
		for _, layout := range []parallel.Layout{{Tensor: n}, {Tensor: n, Expert: n}, {Tensor: n / 2, Pipeline: 2}} {
			if err := r.checkLayout(ctx, dir, prompt, layout); err != nil {
				faults = append(faults, fmt.Errorf("%v: %w", layout, err))
			}
		}
		return errors.Join(faults...)
	})
}

func (r *report) checkCollective(ctx context.Context, count int, l link) error {
	if l == throughHost { // whose collective never touches a card
		return nil
	}
	ranks, err := r.openRanks(ctx, count, l)
	if err != nil {
		return err
	}
	if err = errors.Join(paralleltest.Check(ctx, ranks...), closeRanks(ranks)); err == nil {
		r.printf("%d cards %s pass the collective's conformance check\n", count, l)
	}
	return err
}

// checkLayout demands the bits of a single stage without a draft, and logits near one card's.
func (r *report) checkLayout(ctx context.Context, dir string, prompt []int, layout parallel.Layout) error {
	oneStage := parallel.Layout{Tensor: layout.Tensor, Expert: layout.Expert}
	r.printf("%v, with a draft, against %v without:\n", layout, oneStage)
	want, err := r.decode(ctx, r.group(ctx, oneStage, throughHost), dir, prompt, drafter{})
	if err != nil {
		return err
	}
	err = r.eachLink(func(l link) error {
		got, err := r.decode(ctx, r.group(ctx, layout, l), dir, prompt, smallModel)
		return r.compareBits(string(l), want, got, err)
	})
	if layout.Pipeline > 1 {
		return err
	}
	return errors.Join(err, r.compareLogits(ctx, dir, prompt, r.group(ctx, layout, throughHost), r.card.rig, "one card's"))
}
