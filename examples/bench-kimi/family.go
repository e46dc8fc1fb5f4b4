package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// inPlace leaves weights in their files, as the backend does with a model that is too large to repack.
type inPlace struct{ *cpu.Backend }

func (b inPlace) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	opts.Evict = nil
	return b.Backend.Load(m, opts)
}

// timeModel returns a row of the table. The bytes are those of the file, of which repacked BF16 has three quarters.
func timeModel(ctx context.Context, dir string, probe *measure.BandwidthProbe, repack bool) (row string, err error) {
	plan, err := engine.NewPlan(ctx, dir, options, engine.Devices{})
	if err != nil {
		return "", err
	}
	work := plan.Ranks[0].Plain
	bytes := float64(work.WeightsRead + work.States + work.CacheBytes(int64(*promptTokens)))

	b, err := cpu.New(cpu.Options{Threads: *threads, Instructions: cpu.Instructions(*instructions), RepackAtOnce: true})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	opts, form := options, "repacked"
	if opts.Backend = b; !repack {
		opts.Backend, form = inPlace{b}, "in the file"
	}
	e, err := engine.Open(ctx, dir, opts)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, e.Close()) }()

	var speeds, shares, prompts, bandwidths []float64
	for repeat := range 1 + *repeats {
		stats, err := answer(ctx, e)
		if err != nil {
			return "", err
		}
		if repeat > 0 { // the first reads the file
			speed, bandwidth := float64(stats.Rounds)/stats.DecodeTime.Seconds(), probe.Measure()
			speeds, shares, bandwidths = append(speeds, speed), append(shares, bytes*speed/bandwidth), append(bandwidths, bandwidth)
			prompts = append(prompts, float64(*promptTokens-stats.Reused)/stats.PrefillTime.Seconds())
		}
	}
	return fmt.Sprintf("%s\t%.0f\t%.1f\t%.0f%%\t%.0f\t%.1f\n", form, bytes/1e6,
		measure.Median(speeds), 100*measure.Median(shares), measure.Median(prompts), measure.Median(bandwidths)/1e9), nil
}

// answer samples after a random prompt, so that the tokens spread over the experts.
func answer(ctx context.Context, e *engine.Engine) (stats speculative.Stats, err error) {
	const answerTokens = 9
	prompt := make([]int, *promptTokens)
	for i := range prompt {
		prompt[i] = rand.IntN(e.Info().Vocabulary)
	}
	request := engine.Request{
		MaxTokens: answerTokens, IgnoreEnd: true, Sampling: &speculative.Sampling{Temperature: 1, Seed: rand.Uint64()},
		Ended: func(s engine.Summary) { stats = s.Stats },
	}
	for _, failure := range e.GenerateTokens(ctx, prompt, request) {
		err = errors.Join(err, failure)
	}
	return stats, err
}
