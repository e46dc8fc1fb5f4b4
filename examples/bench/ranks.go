package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/speculative/engine"
)

// benchRanks shows what sharding costs when it brings no more cores.
func benchRanks(ctx context.Context, sharded engines, layout parallel.Layout, threads int) (err error) {
	b, err := cpu.New(cpu.Options{Threads: threads})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	one, err := openEngines(ctx, b)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, one.close()) }()

	works := []string{plain: "plain", drafted: "speculative", ours: "prefill"}
	alone, together := make([][]float64, len(works)), make([][]float64, len(works))
	for range *repeats {
		speeds, err := speedsInTurn(ctx, one, sharded)
		if err != nil {
			return err
		}
		for i := range works {
			alone[i], together[i] = append(alone[i], speeds[0][i]), append(together[i], speeds[1][i])
		}
	}
	for i, work := range works {
		var ratios []float64
		for repeat := range *repeats {
			ratios = append(ratios, together[i][repeat]/alone[i][repeat])
		}
		fmt.Printf("%s: %.1f tokens/s at %v, and %.1f on one backend; the ratio is %.3f (%.3f to %.3f)\n",
			work, measure.Median(together[i]), layout, measure.Median(alone[i]), measure.Median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
	return printShares(ctx, layout)
}

// speedsInTurn returns each pair's tokens a second over all the prompts: plain, speculative, and in plain prefill.
func speedsInTurn(ctx context.Context, first, second engines) (speeds [2][ours + 1]float64, err error) {
	var seconds [2][ours + 1]float64
	for _, p := range allPrompts() {
		_, stats, err := takeTurns(ctx, p, slices.Concat(first[:], second[:])...)
		if err != nil {
			return speeds, err
		}
		for pair := range speeds {
			for i, s := range stats[pair*ours:][:ours] {
				speeds[pair][i] += float64(s.Rounds + s.Accepted)
				seconds[pair][i] += s.Decode.Seconds()
			}
			speeds[pair][ours] += float64(len(p.tokens))
			seconds[pair][ours] += stats[pair*ours+plain].Prefill.Seconds()
		}
	}
	for pair := range speeds {
		for i := range speeds[pair] {
			speeds[pair][i] /= seconds[pair][i]
		}
	}
	return speeds, nil
}

func printShares(ctx context.Context, layout parallel.Layout) error {
	whole, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), engine.Devices{})
	if err != nil {
		return err
	}
	split, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), engine.Devices{Layout: layout})
	for i := 0; err == nil && i < len(split.Ranks); i++ {
		_, err = fmt.Printf("rank %d holds %.1f%% of the weights\n", i, 100*float64(split.Ranks[i].Weights)/float64(whole.Ranks[0].Weights))
	}
	return err
}
