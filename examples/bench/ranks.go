package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	workSpeed = column{"tokens_per_second", "tokens/s", 1, true}
	overOne   = column{"over_one_backend", "over one backend", 3, true}
	heldShare = column{"weights_percent", "% of the weights", 1, false}
)

const oneBackend = "one backend"

// benchRanks shows what sharding costs when it brings no more cores.
func benchRanks(ctx context.Context) (tables []*table, err error) {
	layout, _ := model.Layout() // opening the backend has checked it
	sharded, err := openEngines(ctx, model.Options.Backend, inTurns, !*noPlain)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, sharded.close()) }()
	if err := encodePrompts(sharded[0].Engine); err != nil {
		return nil, err
	}
	b, err := cpu.New(cpu.Options{Threads: threads()})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	one, err := openEngines(ctx, b, inTurns, !*noPlain)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, one.close()) }()

	t := &table{Name: "ranks", Title: "Ranks beside one backend", columns: []column{workSpeed, overOne}}
	var all engines // in the order of the rows; two more rows hold the prefill speeds of the first two engines
	for i, e := range one {
		all = append(all, e, sharded[i])
		t.addRow(e.name, oneBackend)
		t.addRow(e.name, fmt.Sprint(layout))
	}
	t.addRow("prefill", oneBackend)
	t.addRow("prefill", fmt.Sprint(layout))
	for repeat := range *repeats {
		progress("ranks: run %d of %d", repeat+1, *repeats)
		speeds, err := speedsInTurn(ctx, all, repeat)
		if err != nil {
			return nil, err
		}
		for i, speed := range speeds {
			t.Rows[i].add(workSpeed, speed)
		}
	}
	t.addRatios(fmt.Sprint(layout), oneBackend, overOne, workSpeed)
	held, err := sharesOfWeights(ctx, layout)
	return []*table{t, held}, err
}

// speedsInTurn returns tokens a second over all the prompts: the decoding speed of each engine, and then the prefill
// speeds of the first two.
func speedsInTurn(ctx context.Context, all engines, repeat int) (speeds []float64, err error) {
	totals, tokens := make([]speculative.Stats, len(all)), 0
	for n, p := range allPrompts() {
		answers, err := all.takeTurns(ctx, p, newRequest(repeat, fmt.Sprint(repeat, n)))
		if err != nil {
			return nil, fault.In(err, "%s", p.place)
		}
		for i, a := range answers {
			totals[i].Add(a.Stats)
		}
		tokens += len(p.tokens)
	}
	for _, total := range totals {
		speeds = append(speeds, cli.Speed(total))
	}
	for _, total := range totals[:2] {
		speeds = append(speeds, over(float64(tokens), total.PrefillTime.Seconds()))
	}
	return speeds, nil
}

func sharesOfWeights(ctx context.Context, layout parallel.Layout) (*table, error) {
	whole, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), engine.Devices{})
	if err != nil {
		return nil, err
	}
	split, err := engine.NewPlan(ctx, model.Name, model.WithDraft(), engine.Devices{Layout: layout})
	if err != nil {
		return nil, err
	}
	t := &table{Name: "rank_weights", Title: "What each rank holds", detail: true, columns: []column{heldShare}}
	for i, rank := range split.Ranks {
		t.addRow(fmt.Sprint(layout), fmt.Sprint("rank ", i)).add(heldShare, 100*float64(rank.Weights)/float64(whole.Ranks[0].Weights))
	}
	return t, nil
}
