package main

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/engine"
)

var (
	lateTail   = column{"late_p99_milliseconds", "ms late at the 99th percentile", 2, true}
	lateMedian = column{"late_median_milliseconds", "median", 2, true}
	lateWorst  = column{"late_worst_milliseconds", "worst", 2, true}
	timerCount = column{"timers", "timers", 0, false}
	idleCPU    = column{"cpu_milliseconds_per_second", "ms of CPU time a second", 3, true}
)

const timerPeriod, idlePeriod = time.Millisecond, time.Second

// benchTimer shows what an engine does to the program around it. It is a mode of its own, since the timer takes time from decoding.
func benchTimer(ctx context.Context) (tables []*table, err error) {
	all, err := openEngines(ctx, model.Options.Backend, engine.Limits{}, false)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, all.close()) }()
	e := all[0]
	if err := encodePrompts(e.Engine); err != nil {
		return nil, err
	}
	late := &table{Name: "timer", Title: "Another goroutine's 1 ms timer", columns: []column{lateTail, lateMedian, lateWorst, timerCount}}
	idle := &table{Name: "idle", Title: "The process with an idle engine", detail: true, columns: []column{idleCPU}}
	decoding, resting, used := late.addRow("decoding", e.name), late.addRow("idle", e.name), idle.addRow("idle", e.name)
	for repeat := range *repeats {
		progress("timer: run %d of %d", repeat+1, *repeats)
		delays, err := delaysWhileDecoding(ctx, e.Engine, repeat)
		if err != nil {
			return nil, err
		}
		addDelays(decoding, delays)

		debug.FreeOSMemory() // or the runtime's tidying would count as the engine's work
		before, err := measure.CPUTime()
		time.Sleep(idlePeriod)
		after, afterErr := measure.CPUTime()
		if err := errors.Join(err, afterErr); err != nil {
			return nil, err
		}
		used.add(idleCPU, 1e3*(after-before).Seconds()/idlePeriod.Seconds())

		stop := measure.WatchTimer(timerPeriod)
		time.Sleep(idlePeriod)
		addDelays(resting, stop())
	}
	return []*table{late, idle}, nil
}

// delaysWhileDecoding watches from each answer's first token to its last.
func delaysWhileDecoding(ctx context.Context, e *engine.Engine, repeat int) (delays []float64, err error) {
	for _, p := range allPrompts() {
		stop := func() []float64 { return nil }
		_, err := collect(p.generate(ctx, e, newRequest(repeat, "")), func() { stop = measure.WatchTimer(timerPeriod) })
		if delays = append(delays, stop()...); err != nil {
			return nil, fault.In(err, "%s", p.place)
		}
	}
	return delays, nil
}

func addDelays(r row, seconds []float64) {
	r.add(lateTail, 1e3*measure.Percentile(seconds, 99))
	r.add(lateMedian, 1e3*measure.Median(seconds))
	r.add(lateWorst, 1e3*slices.Max(seconds))
	r.add(timerCount, float64(len(seconds)))
}
