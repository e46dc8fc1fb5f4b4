package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

const linearDepth, linearPrompt = 4, 256

// linear has Kimi-Linear's sizes, but for the layers: its first four of 27, with as large a share of its vocabulary.
var linear = func() madeup.Sizes {
	s := madeup.Linear.WithLayers(4)
	s.Vocabulary = s.Vocabulary * s.Layers / madeup.Linear.Layers
	return s
}()

// A recurrenceMeter adds up the time in Recur, and notes how many records have had memory.
type recurrenceMeter struct {
	*cpu.Backend
	seconds float64
	records int
}

func (m *recurrenceMeter) PlanStates(states backend.States, scripts []backend.Script) backend.Plan {
	for _, move := range slices.Concat(scripts...) {
		if move.Action == backend.Advance {
			m.records = max(m.records, move.Slot+1)
		}
	}
	return m.Backend.PlanStates(states, scripts)
}

func (m *recurrenceMeter) Recur(plan backend.Plan, layer int, dst backend.Tensor, in backend.DeltaInputs, w backend.DeltaWeights) {
	start := time.Now()
	m.Backend.Recur(plan, layer, dst, in, w)
	m.seconds += time.Since(start).Seconds()
}

// timeLinearModel runs a Kimi-Linear of real width, as stored and with the rest packed too.
func timeLinearModel(ctx context.Context, w *madeup.Maker) (text string, err error) {
	const stockBytes = 128 << 20
	text = fmt.Sprintf("Kimi-Linear, %d layers\tMB a token\tms\tof bandwidth\tprompt, ms a token\tround of %d, ms\tof which recurrence\tcommit\trecords of %d layers, MB\n",
		linear.Layers, linearDepth, madeup.LinearStates.Layers)
	err = madeup.WithCheckpoint(linear, madeup.NewStock(stockBytes, stockBytes), func(dir string) error {
		probe := measure.NewBandwidthProbe(*threads)
		for _, format := range []quant.Format{quant.None, quant.Int8, quant.Int4} {
			line, err := timeLinearFormat(ctx, &recurrenceMeter{Backend: w.Backend.(*cpu.Backend)}, probe, dir, format)
			if err != nil {
				return err
			}
			text += line
		}
		return nil
	})
	return text, err
}

// A linearRun feeds one sequence random tokens, which spread over the experts.
type linearRun struct {
	meter    *recurrenceMeter
	model    *target.Model
	sequence speculative.Sequence
	err      error
}

// round returns the seconds of the whole, of its recurrence, and of the call to Commit.
func (r *linearRun) round(ctx context.Context, settled, proposed, accepted int) (whole, recurrence, commit float64) {
	step := speculative.Step{Sequence: r.sequence, Parents: speculative.Chain(speculative.Root, settled+proposed), Settled: settled, Outputs: 1 + proposed}
	for range step.Parents {
		step.Tokens = append(step.Tokens, rand.IntN(linear.Vocabulary))
	}
	r.meter.seconds = 0
	start := time.Now()
	err := r.model.Forward(ctx, []speculative.Step{step})[0].Err
	passed := time.Now()
	r.err = errors.Join(r.err, err, r.sequence.Commit(ctx, speculative.Chain(0, settled+accepted)))
	return time.Since(start).Seconds(), r.meter.seconds, time.Since(passed).Seconds()
}

func timeLinearFormat(ctx context.Context, meter *recurrenceMeter, probe *measure.BandwidthProbe, dir string, format quant.Format) (line string, err error) {
	plan, err := engine.NewPlan(ctx, dir, engine.Options{Quantize: format}, engine.Devices{})
	if err != nil {
		return "", err
	}
	r := &linearRun{meter: meter}
	if r.model, err = target.Open(ctx, dir, target.Options{Backend: meter, Quantize: format, Arithmetic: arithmetic}); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, r.model.Close()) }()
	if r.sequence, _, err = r.model.Open(ctx, speculative.SequenceOptions{}); err != nil {
		return "", err
	}
	r.round(ctx, linearPrompt, 0, 0) // maps the pages
	prompt, _, _ := r.round(ctx, linearPrompt, 0, 0)

	work := plan.Ranks[0].Plain
	bytes := float64(work.WeightsRead + work.States + 2*linearPrompt*work.CacheRead)
	var tokens, shares, rounds, recurrences, commits []float64
	for repeat := 0; repeat < *repeats && r.err == nil; repeat++ {
		bandwidth := probe.Measure()
		r.round(ctx, 1, 0, 0)
		token, _, _ := r.round(ctx, 1, 0, 0)
		// Accepted tokens are replayed in the next pass, so the cost of a commit includes the extra time of that pass.
		_, alone, call := r.round(ctx, 1, linearDepth, linearDepth)
		round, replaying, _ := r.round(ctx, 1, linearDepth, 0)
		tokens, shares, rounds = append(tokens, token), append(shares, bytes/token/bandwidth), append(rounds, round)
		recurrences, commits = append(recurrences, replaying/round), append(commits, (call+replaying-alone)/round)
	}
	if r.err != nil {
		return "", r.err
	}
	_, record := r.model.RecurrentBytes()
	return fmt.Sprintf("-quantize %s\t%.0f\t%.1f\t%.0f%%\t%.1f\t%.1f\t%.1f%%\t%.1f%%\t%.1f\n", format, bytes/1e6, 1e3*measure.Median(tokens), 100*measure.Median(shares),
		1e3*prompt/linearPrompt, 1e3*measure.Median(rounds), 100*measure.Median(recurrences), 100*measure.Median(commits),
		float64(meter.records*record*madeup.LinearStates.Layers)/float64(linear.States.Layers)/1e6), r.sequence.Close()
}
