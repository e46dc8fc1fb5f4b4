package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

var (
	passTime   = column{"milliseconds", "ms", 1, true}
	overOneRow = column{"over_one_row", "over one token", 2, true}
	// mostSpeedUp is what passes of that size would give if every proposal were accepted.
	mostSpeedUp = column{"most_over_plain", "speed-up at best", 2, true}
)

// passes times single passes of the target, between the prompts.
type passes struct {
	target   *target.Model
	sequence speculative.Sequence
	rows     []int
	samples  int // before each prompt
	table    *table
}

// openPasses adds larger passes if there are predictions, and then runs them halfway through the longest predicted
// answer.
func openPasses(ctx context.Context, e *engine.Engine) (p *passes, err error) {
	p = &passes{rows: []int{1, 2, 4, 8}, samples: 1, table: &table{Name: "passes", Title: "Single passes", detail: true, columns: []column{passTime, overOneRow, mostSpeedUp}}}
	text, err := halfwayText(e)
	if err != nil {
		return nil, err
	}
	after := "no context"
	if len(text) > 0 {
		p.rows, p.samples, after = append(p.rows, 12, 16, 24, 32, 48, 64), 5, fmt.Sprintf("after %d tokens", len(text))
	}
	for _, rows := range p.rows {
		p.table.addRow(after, fmt.Sprintf("%d-row pass", rows))
	}
	if p.target, _, err = cli.OpenTarget(ctx, model.Name, model.Options); err != nil {
		return nil, err
	}
	if err := p.prefill(ctx, text); err != nil {
		return nil, errors.Join(err, p.target.Close())
	}
	return p, nil
}

func (p *passes) prefill(ctx context.Context, text []int) (err error) {
	if p.sequence, _, err = p.target.Open(ctx, speculative.SequenceOptions{}); err != nil {
		return err
	}
	for chunk := range slices.Chunk(text, 256) {
		step := speculative.Step{Sequence: p.sequence, Tokens: chunk, Parents: speculative.Chain(speculative.Root, len(chunk)), Settled: len(chunk)}
		if err := p.target.Forward(ctx, []speculative.Step{step})[0].Err; err != nil {
			return err
		}
		if err := p.sequence.Commit(ctx, speculative.Chain(0, len(chunk))); err != nil {
			return err
		}
	}
	return nil
}

func (p *passes) close() error { return errors.Join(p.sequence.Close(), p.target.Close()) }

func (p *passes) measure(ctx context.Context) error {
	_, err := p.time(ctx, 1) // brings the weights into memory
	for i := 0; err == nil && i < p.samples; i++ {
		err = p.sample(ctx)
	}
	return err
}

func (p *passes) sample(ctx context.Context) (err error) {
	seconds := make([]float64, len(p.rows))
	for i, rows := range p.rows {
		if seconds[i], err = p.time(ctx, rows); err != nil {
			return err
		}
		p.table.Rows[i].add(passTime, 1e3*seconds[i])
		p.table.Rows[i].add(overOneRow, over(seconds[i], seconds[0]))
		p.table.Rows[i].add(mostSpeedUp, over(float64(rows)*seconds[0], seconds[i]))
	}
	return nil
}

// time runs a chain of rows, all with logits, and drops it again. The tokens differ, since equal ones would share their experts.
func (p *passes) time(ctx context.Context, rows int) (float64, error) {
	step := speculative.Step{Sequence: p.sequence, Tokens: make([]int, rows), Parents: speculative.Chain(speculative.Root, rows), Outputs: rows}
	for i := range step.Tokens {
		step.Tokens[i] = (i + 1) * p.target.Info().Vocabulary / (4 * rows)
	}
	start := time.Now()
	if err := p.target.Forward(ctx, []speculative.Step{step})[0].Err; err != nil {
		return 0, err
	}
	return time.Since(start).Seconds(), p.sequence.Commit(ctx, nil)
}
