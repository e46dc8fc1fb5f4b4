package main

import (
	"context"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
)

func (r *report) maker(b backend.Backend) *madeup.Maker {
	return &madeup.Maker{Backend: b, Sizes: r.timed, Stock: r.stock()}
}

// seconds returns the median time of a call, among so many before one Sync, or the maker's failure.
func (r *report) seconds(ctx context.Context, m *madeup.Maker, calls int, call func(i int)) (float64, error) {
	const warmUps = 2 // work is captured as a graph the second time that it comes
	if m.Err != nil {
		return 0, m.Err
	}
	if err := m.Sync(ctx); err != nil {
		return 0, err
	}
	seconds, err := r.median(warmUps, func() error {
		for turn := range calls {
			call(turn)
		}
		return m.Sync(ctx)
	})
	return seconds / float64(calls), err
}

// median returns the seconds that work takes. It takes fewer samples if they are slow.
func (r *report) median(warmUps int, work func() error) (float64, error) {
	const enough = time.Second / 2
	var samples []float64
	for spent := time.Duration(0); len(samples) < r.samples && spent < enough; warmUps-- {
		start := time.Now()
		if err := work(); err != nil {
			return 0, err
		}
		if took := time.Since(start); warmUps <= 0 {
			samples, spent = append(samples, took.Seconds()), spent+took
		}
	}
	return measure.Median(samples), nil
}

// secondsEach returns the time of one call, from many that take turns among so many copies of their data.
func (r *report) secondsEach(ctx context.Context, m *madeup.Maker, copies int, call func(turn int)) (float64, error) {
	return r.seconds(ctx, m, (r.calls+copies-1)/copies*copies, func(i int) { call(i % copies) })
}
