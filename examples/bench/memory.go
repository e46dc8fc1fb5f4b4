package main

import (
	"context"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	weightBytes = column{"weight_megabytes", "MB of weights a token", 1, false}
	readSpeed   = column{"read_gigabytes_per_second", "GB/s with the cache", 1, true}
	memorySpeed = column{"memory_gigabytes_per_second", "memory's GB/s", 1, true}
	readShare   = column{"bandwidth_percent", "% of it", 1, true}
	weightShare = column{"weights_bandwidth_percent", "% for weights alone", 1, true}
)

// A memory compares plain decoding with the memory's own speed. A nil one measures nothing.
type memory struct {
	token engine.Work
	probe *measure.BandwidthProbe // nil unless on one CPU backend, whose memory it reads
}

func openMemory(ctx context.Context, hasPlain bool) (*memory, error) {
	if !hasPlain {
		return nil, nil
	}
	o := model.Options
	plan, err := engine.NewPlan(ctx, model.Name, engine.Options{
		Draft: engine.DraftNone, Quantize: o.Quantize, RoundActivations: o.RoundActivations, CacheType: o.CacheType, Hub: o.Hub,
	}, engine.Devices{})
	if err != nil {
		return nil, err
	}
	m := &memory{token: plan.Ranks[0].Plain}
	if _, onCPU := o.Backend.(*cpu.Backend); onCPU {
		m.probe = measure.NewBandwidthProbe(threads())
	}
	return m, nil
}

func (m *memory) measure() float64 {
	if m == nil || m.probe == nil {
		return 0
	}
	return m.probe.Measure()
}

// table reads the first contender's work, which is the plain engine's.
func (m *memory) table(name string, sets []dataSet, done trials) *table {
	t := &table{Name: name, Title: "What plain decoding reads", detail: true, columns: []column{weightBytes, readSpeed, memorySpeed, readShare, weightShare}}
	for _, set := range sets {
		r := t.addRow(set.name, plain)
		r.add(weightBytes, float64(m.token.WeightsRead)/1e6)
		for repeat := range done[set.prompts[0]] {
			var weights, cache, seconds, possible float64
			for _, p := range set.prompts {
				run := done[p][repeat]
				rounds, took := float64(run.stats[0].Rounds), run.stats[0].DecodeTime.Seconds()
				first, last := m.token.CacheBytes(int64(len(p.tokens))+1), m.token.CacheBytes(int64(len(p.tokens))+int64(rounds))
				weights += rounds * float64(m.token.WeightsRead)
				cache += rounds * (float64(first+last)/2 + float64(m.token.States))
				seconds, possible = seconds+took, possible+took*run.bandwidth
			}
			if r.add(readSpeed, over(weights+cache, seconds)/1e9); possible > 0 {
				r.add(memorySpeed, possible/seconds/1e9)
				r.add(readShare, 100*(weights+cache)/possible)
				r.add(weightShare, 100*weights/possible)
			}
		}
	}
	return t
}
