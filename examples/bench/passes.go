package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

var passRows = []int{1, 2, 4, 8}

// passes times the memory, and single passes of the target, between the prompts.
type passes struct {
	target *target.Model
	probe  *measure.BandwidthProbe // nil on a GPU, whose memory it cannot reach
	// weightBytes is what a pass reads if the weights are as stored.
	weightBytes int

	bandwidths []float64
	seconds    [][]float64 // for each of passRows
}

func openPasses(ctx context.Context, threads int) (p *passes, err error) {
	p = &passes{seconds: make([][]float64, len(passRows))}
	if _, onCPU := model.Options.Backend.(*cpu.Backend); onCPU {
		p.probe = measure.NewBandwidthProbe(threads)
	}
	var dir string
	if p.target, dir, err = cli.OpenTarget(ctx, model.Name, model.Options); err != nil {
		return nil, err
	}
	if p.weightBytes, err = bytesReadByPass(dir); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

// bytesReadByPass leaves out an embedding that is not also the output matrix. It
// returns 0 for a mixture of experts, of which a pass reads only some.
func bytesReadByPass(dir string) (int, error) {
	files, err := safetensors.Open(dir)
	if err != nil {
		return 0, err
	}
	_, untied := files.Tensor("lm_head.weight")
	total := 0
	for _, name := range files.Names() {
		if strings.Contains(name, ".experts.") {
			return 0, files.Close()
		}
		if t, _ := files.Tensor(name); !untied || name != "model.embed_tokens.weight" {
			total += len(t.Data)
		}
	}
	return total, files.Close()
}

func (p *passes) close() error { return p.target.Close() }

func (p *passes) measure(ctx context.Context) (err error) {
	const samples = 3
	if p.probe != nil {
		p.bandwidths = append(p.bandwidths, p.probe.Measure())
	}
	sequence, _, err := p.target.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sequence.Close()) }()
	if _, err := p.time(ctx, sequence, 1); err != nil { // brings the weights into memory
		return err
	}
	for range samples {
		for i, rows := range passRows {
			seconds, err := p.time(ctx, sequence, rows)
			if err != nil {
				return err
			}
			p.seconds[i] = append(p.seconds[i], seconds)
		}
	}
	return nil
}

// time runs a chain of rows, all with logits, and drops it again.
func (p *passes) time(ctx context.Context, sequence speculative.Sequence, rows int) (float64, error) {
	step := speculative.Step{Sequence: sequence, Tokens: make([]int, rows), Parents: speculative.Chain(speculative.Root, rows), Outputs: rows}
	start := time.Now()
	if err := p.target.Forward(ctx, []speculative.Step{step})[0].Err; err != nil {
		return 0, err
	}
	return time.Since(start).Seconds(), sequence.Commit(ctx, nil)
}
