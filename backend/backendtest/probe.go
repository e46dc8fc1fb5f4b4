package backendtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/attempt"
)

// A probe is one part's use of the backend. Its helpers spoil each host slice as
// soon as the backend has been given it, since the backend must have made a copy.
type probe struct {
	backend.Backend
	variant backend.DeltaVariant // of the delta rules that it makes
	ctx     context.Context
	random  *rand.Rand
	// matrixUnits is [Options.MatrixUnits].
	matrixUnits bool
	// arithmetic is that of every weight and cache.
	arithmetic backend.Arithmetic
	// stage says what the part is doing, for the report.
	stage string
	// strided gives new views gaps between their rows, and an odd offset.
	strided bool

	views     []*view
	resources []backend.Resource
}

func failf(format string, args ...any) { attempt.Fail(fmt.Errorf(format, args...)) }

func must(err error) {
	if err != nil {
		attempt.Fail(err)
	}
}

func (p *probe) sync() { must(p.Sync(p.ctx)) }

// close waits even if the check was cancelled, since queued work may use the resources.
func (p *probe) close() {
	ctx := context.WithoutCancel(p.ctx)
	_ = p.Sync(ctx) // a fault here belongs to a part that has already failed
	p.freeViews()
	for _, resource := range p.resources {
		resource.Release()
	}
	must(p.Sync(ctx))
}

// hold has a resource released at the end of the part.
func hold[R backend.Resource](p *probe, resource R) R {
	p.resources = append(p.resources, resource)
	return resource
}

// normal returns values from the standard normal distribution.
func (p *probe) normal(rows, cols int) grid {
	g := filled(rows, cols, 0)
	for i := range g.values {
		g.values[i] = float32(p.random.NormFloat64())
	}
	return g
}

func (p *probe) write(dst backend.Tensor, g grid) {
	values := slices.Clone(g.values)
	p.Write(dst, values)
	fill(values, nan)
}

func (p *probe) read(src backend.Tensor) grid {
	g := filled(src.Rows, src.Cols, nan)
	must(p.Read(p.ctx, src, g.values))
	return g
}

func (p *probe) newRotary(t backend.RotaryTable) backend.Rotary {
	t.Frequencies = slices.Clone(t.Frequencies)
	rotary, err := p.NewRotary(t)
	must(err)
	fill(t.Frequencies, nan)
	return hold(p, rotary)
}

func (p *probe) newExperts(list []backend.Expert) backend.Experts {
	list = slices.Clone(list)
	experts, err := p.NewExperts(list)
	must(err)
	clear(list)
	return hold(p, experts)
}

func (p *probe) newCache(layout backend.CacheLayout) backend.Cache {
	cache, err := p.NewCache(layout)
	must(err)
	return hold(p, cache)
}

func (p *probe) plan(sequences ...backend.Sequence) backend.Plan {
	batch := make(backend.Batch, len(sequences))
	for i, s := range sequences {
		s.Pages, s.Parents = slices.Clone(s.Pages), slices.Clone(s.Parents)
		batch[i] = s
	}
	plan := p.Plan(batch)
	for _, s := range batch {
		clear(s.Pages)
		clear(s.Parents)
	}
	clear(batch)
	if plan == nil { // a bad batch need not give one
		return nil
	}
	return hold(p, plan)
}

// Most batches have batchRows tokens. A GPU takes up to 128 in one tile, so some have promptRows.
const batchRows, promptRows = 70, 150

// checkRows checks an operation that treats each token by itself. want has a row for each,
// and run returns those from token from up to to. The whole batch must meet want, and
// smaller ones must give its bits, with and without strides.
func (p *probe) checkRows(want expectation, run func(from, to int) grid) {
	p.checkBatches(len(want), want.check, run)
}

// checkBatches is checkRows with any check of the whole batch.
func (p *probe) checkBatches(tokens int, checkWhole func(grid), run func(from, to int) grid) {
	counts := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 17}
	if tokens > batchRows {
		counts = append(counts, 33, 65)
	}
	stage := p.stage
	batch := func(from, to int) grid {
		p.strided = !p.strided
		p.stage = fmt.Sprintf("tokens %d to %d", from, to)
		if stage != "" {
			p.stage = stage + ", " + p.stage
		}
		defer p.freeViews()
		return run(from, to)
	}
	whole := batch(0, tokens)
	checkWhole(whole)
	for _, count := range counts {
		from := p.random.IntN(tokens - count + 1)
		checkBits(batch(from, from+count), whole.slice(from, from+count), "in the whole batch")
	}
	p.stage = stage
}
