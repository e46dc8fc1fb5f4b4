package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/quant"
)

func (r *report) timeRound(ctx context.Context) error {
	return r.timeRoundWith(ctx, hollowHead, roundGoals)
}

func (r *report) timeBlockRound(ctx context.Context) error {
	return r.timeRoundWith(ctx, hollowDFlash, [2]float64{noGoal, noGoal})
}

// timeRoundWith runs the decoder on one rank of a real group, so the card gets that rank's very launches.
func (r *report) timeRoundWith(ctx context.Context, d drafter, goals [2]float64) error {
	s := subject{Sizes: r.timed, experts: quant.Int4, ranks: r.roundRanks, drafter: d}
	r.printf("A greedy round of Kimi K2 on one rank of %d: %d tokens from its %s and %d rows verified, with INT4 experts and an %s cache.\n",
		s.ranks, d.tokens, d.name, 1+d.tokens, cacheType)
	if runtime.NumCPU() < s.ranks {
		r.printf("The other ranks follow along on the host, whose %d CPUs may set the pace.\n", runtime.NumCPU())
	}
	free, echoSeconds, err := r.timeEcho(ctx, 1+d.tokens)
	if err != nil {
		return err
	}
	layers, t, err := r.timeMostLayers(ctx, s, s.layersIn(free))
	if err != nil {
		return err
	}
	if layers == 0 {
		r.printf("Too few layers fit.\n")
		return nil
	}
	if r.printf("%d of %d layers fit.\n", layers, s.Layers); layers < s.Layers {
		few, err := r.timeLayers(ctx, s, leastLayers)
		if err != nil {
			return err
		}
		r.printf("Rounds took %.3f and %.3f ms, and with %d layers %.3f and %.3f. All below is scaled from those.\n",
			1e3*t[0].seconds, 1e3*t[1].seconds, leastLayers, 1e3*few[0].seconds, 1e3*few[1].seconds)
		for i := range t {
			t[i] = t[i].beyond(few[i], float64(s.Layers-layers)/float64(layers-leastLayers))
		}
	}

	r.printf("A copy stands for each exchange. It takes %.1f µs in a graph, which is taken off.\n", 1e6*echoSeconds)
	r.printf("context\tround, ms\texchanges\texchanges aside, ms\tgoal on an H200\n")
	for i, goal := range goals {
		aside, verdict := 1e3*(t[i].seconds-t[i].echoes*echoSeconds), fmt.Sprint(goal)
		if goal == noGoal {
			verdict = "-"
		} else if r.card.Name == roundGoalCard {
			verdict += r.judge(aside <= goal)
		}
		r.printf("%d\t%.3f\t%.0f\t%.3f\t%s\n", r.roundContexts[i], 1e3*t[i].seconds, t[i].echoes, aside, verdict)
	}
	r.printKernels(t)
	return nil
}

// timeEcho returns the card's free bytes, and the time of the launch that stands for an exchange of so many hidden states.
func (r *report) timeEcho(ctx context.Context, rows int) (free int64, seconds float64, err error) {
	err = r.useRank(ctx, 1, func(_ backend.Backend, card *stocked) (err error) {
		m := r.maker(card)
		free = card.FreeMemory()
		sends, receives := []parallel.Transfer{{Tensor: m.Gaussian(rows, r.timed.Hidden)}}, []parallel.Transfer{{Tensor: m.Tensor((r.roundRanks-1)*rows, r.timed.Hidden)}}
		seconds, err = r.secondsEach(ctx, m, 1, func(int) { _ = echo{card: card}.Exchange(sends, receives) }) // whose faults wait for Sync
		return err
	})
	return free, seconds, err
}
