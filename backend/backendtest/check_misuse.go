package backendtest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

func misuseParts() []part {
	parts := []part{{"misuse/Read", checkReadMisuse}, {"misuse/Load", checkLoadMisuse}, {"misuse/NewCache", checkCacheMisuse}}
	for _, op := range operations {
		parts = append(parts, part{"misuse/" + op.name, op.check})
	}
	return parts
}

// check makes the valid call first, so that each fault is due to its one mistake.
func (op operation) check(p *probe) {
	p.stage = "a valid call"
	op.call(p, newArguments(p, op.tensors))
	p.sync()

	mistakes := slices.Clone(op.mistakes)
	for i := range op.tensors {
		for _, m := range viewMistakes {
			mistakes = append(mistakes, mistake{
				fmt.Sprintf("tensor %d %s", i+1, m.name),
				func(p *probe, a *arguments) { m.spoil(p, &a.tensors[i]) },
			})
		}
	}
	for _, m := range mistakes {
		p.stage = m.name
		a := newArguments(p, op.tensors)
		p.checkFault(func() {
			m.spoil(p, a)
			op.call(p, a)
		}, func(backend.Tensor) error { return p.Sync(p.ctx) })
		p.freeViews()
	}
}

// checkFault checks that misuse stops later work, and that report, given a valid
// tensor, returns the fault and clears it.
func (p *probe) checkFault(misuse func(), report func(backend.Tensor) error) {
	before := p.normal(1, 3)
	witness := p.updated(before)
	p.sync()
	misuse()
	p.write(witness, p.normal(1, 3))
	if report(witness) == nil {
		failf("no fault was reported")
	}
	if err := p.Sync(p.ctx); err != nil {
		failf("the fault was not cleared: %w", err)
	}
	checkBits(p.read(witness), before, "before a Write that followed the fault")
}

type foreignBuffer struct{}

func (foreignBuffer) Len() int { return math.MaxInt32 }

var viewMistakes = []struct {
	name  string
	spoil func(p *probe, t *backend.Tensor)
}{
	{"lacks a row", func(_ *probe, t *backend.Tensor) { t.Rows-- }},
	{"lacks a column", func(_ *probe, t *backend.Tensor) { t.Cols-- }},
	{"is zero", func(_ *probe, t *backend.Tensor) { *t = backend.Tensor{} }},
	{"has no buffer", func(_ *probe, t *backend.Tensor) { t.Buffer = nil }},
	{"is from another backend", func(_ *probe, t *backend.Tensor) { t.Buffer = foreignBuffer{} }},
	{"was freed", func(p *probe, t *backend.Tensor) {
		*t = p.Alloc(t.Rows, t.Cols)
		p.Free(*t)
	}},
	{"starts before its buffer", func(_ *probe, t *backend.Tensor) { t.Offset = -1 }},
	{"ends just after its buffer", func(_ *probe, t *backend.Tensor) {
		t.Offset = t.Buffer.Len() - (t.Rows-1)*t.Stride - t.Cols + 1
	}},
	{"has negative rows", func(_ *probe, t *backend.Tensor) { t.Rows = -t.Rows }},
	{"has a negative stride", func(_ *probe, t *backend.Tensor) { t.Stride = -t.Stride }},
	{"has a stride that overflows", func(_ *probe, t *backend.Tensor) { t.Stride = math.MaxInt }},
	{"has an offset that overflows", func(_ *probe, t *backend.Tensor) { t.Offset = math.MaxInt }},
}

func checkReadMisuse(p *probe) {
	const rows, cols = 2, 5
	reject := func(src backend.Tensor, length int) {
		if p.Read(p.ctx, src, make([]float32, length)) == nil {
			failf("Read reported no fault")
		}
		p.sync()
	}
	for _, m := range viewMistakes {
		p.stage = "the tensor " + m.name
		src := p.input(p.normal(rows, cols))
		m.spoil(p, &src)
		reject(src, rows*cols)
	}
	p.stage = "too few values"
	reject(p.input(p.normal(rows, cols)), rows*cols-1)
	p.stage = "after a fault"
	p.checkFault(func() { p.Copy(backend.Tensor{}, backend.Tensor{}) },
		func(src backend.Tensor) error { return p.Read(p.ctx, src, make([]float32, src.Rows*src.Cols)) })
}

func checkLoadMisuse(p *probe) {
	data := make([]byte, 24)
	for _, m := range []quant.Matrix{
		{},
		{Format: quant.F32, Rows: 2, Cols: 4, Data: data},
		{Format: quant.F16, Rows: 2, Cols: 3, Data: data},
		{Format: quant.F32, Rows: -2, Cols: -3, Data: data},
		{Format: "unheard of", Rows: 2, Cols: 3, Data: data},
	} {
		for _, format := range []quant.Format{quant.None, quant.Int8} {
			if weight, err := p.Load(m, backend.LoadOptions{Quantize: format}); err == nil {
				hold(p, weight)
				failf("%d bytes were accepted as %d by %d of %q", len(m.Data), m.Rows, m.Cols, m.Format)
			}
		}
	}
	valid := quant.Matrix{Format: quant.F32, Rows: 2, Cols: 3, Data: data}
	if _, err := p.Load(valid, backend.LoadOptions{Quantize: "unheard of"}); !errors.Is(err, errors.ErrUnsupported) {
		failf("quantizing to an unknown format gave %v, not ErrUnsupported", err)
	}
}

func checkCacheMisuse(p *probe) {
	for _, layout := range []backend.CacheLayout{
		{},
		{Pages: 1, Layers: 1, Heads: 1, KeyDim: 4, ValueDim: 4, Format: "unheard of"},
		{Pages: 1, Layers: 1, Heads: -1, KeyDim: 4, ValueDim: 4, Format: quant.F32},
		{Pages: 1, Layers: 1, Heads: 1, KeyDim: 4, ValueDim: 5, Latent: true, Format: quant.F32},
	} {
		if cache, err := p.NewCache(layout); err == nil {
			hold(p, cache)
			failf("the layout %+v was accepted", layout)
		}
	}
}
