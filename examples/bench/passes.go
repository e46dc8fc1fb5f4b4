package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

var (
	passRows   = []int{1, 2, 4, 8}
	passTime   = column{"milliseconds", "ms", 1, true}
	overOneRow = column{"over_one_row", "over one row", 2, true}
)

// passes times single passes of the target, between the prompts.
type passes struct {
	target *target.Model
	table  *table
}

func openPasses(ctx context.Context) (p *passes, err error) {
	p = &passes{table: &table{Name: "passes", Title: "Single passes", detail: true, columns: []column{passTime, overOneRow}}}
	for _, rows := range passRows {
		p.table.addRow("no context", fmt.Sprintf("%d-row pass", rows))
	}
	p.target, _, err = cli.OpenTarget(ctx, model.Name, model.Options)
	return p, err
}

func (p *passes) measure(ctx context.Context) (err error) {
	sequence, _, err := p.target.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sequence.Close()) }()
	if _, err := p.time(ctx, sequence, 1); err != nil { // brings the weights into memory
		return err
	}
	seconds := make([]float64, len(passRows))
	for i, rows := range passRows {
		if seconds[i], err = p.time(ctx, sequence, rows); err != nil {
			return err
		}
		p.table.Rows[i].add(passTime, 1e3*seconds[i])
		p.table.Rows[i].add(overOneRow, over(seconds[i], seconds[0]))
	}
	return nil
}

// time runs a chain of rows, all with logits, and drops it again. The tokens differ, since equal ones would share their experts.
func (p *passes) time(ctx context.Context, sequence speculative.Sequence, rows int) (float64, error) {
	step := speculative.Step{Sequence: sequence, Tokens: make([]int, rows), Parents: speculative.Chain(speculative.Root, rows), Outputs: rows}
	for i := range step.Tokens {
		step.Tokens[i] = (i + 1) * p.target.Info().Vocabulary / (4 * rows)
	}
	start := time.Now()
	if err := p.target.Forward(ctx, []speculative.Step{step})[0].Err; err != nil {
		return 0, err
	}
	return time.Since(start).Seconds(), sequence.Commit(ctx, nil)
}
