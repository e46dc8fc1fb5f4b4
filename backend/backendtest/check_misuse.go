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
	parts := []part{
		{"misuse/Read", checkReadMisuse}, {"misuse/Load", checkLoadMisuse}, {"misuse/Load/packed", checkPackedMisuse},
		{"misuse/Load/activations", checkActivationsMisuse}, {"misuse/NewExperts", checkExpertsMisuse}, {"misuse/NewCache", checkCacheMisuse},
		{"misuse/MixExperts/ids", func(p *probe) { checkBadIDs(p, false) }},
		{"misuse/MixExperts/ids of absent experts", func(p *probe) { checkBadIDs(p, true) }},
	}
	for _, o := range operations {
		parts = append(parts, part{"misuse/" + o.name, o.check})
	}
	return parts
}

func (o operation) check(p *probe) { o.checkWith(p, func(*arguments) {}) }

// checkWith lets adapt change the usual arguments into valid ones. It makes the
// valid call first, so that each fault is due to its one mistake.
func (o operation) checkWith(p *probe, adapt func(*arguments)) {
	valid := func() *arguments {
		a := newArguments(p, o.tensors)
		adapt(a)
		return a
	}
	p.stage = "a valid call"
	o.call(p, valid())
	p.sync()

	mistakes := slices.Clone(o.mistakes)
	for i := range o.tensors {
		for _, m := range viewMistakes {
			mistakes = append(mistakes, mistake{
				fmt.Sprintf("tensor %d %s", i+1, m.name),
				func(p *probe, a *arguments) { m.spoil(p, &a.tensors[i]) },
			})
		}
	}
	for _, m := range mistakes {
		p.stage = m.name
		a := valid()
		p.checkFault(func() {
			m.spoil(p, a)
			o.call(p, a)
		})
	}
}

// checkFault is [probe.checkReport] for a fault at the next Sync.
func (p *probe) checkFault(misuse func()) {
	p.checkReport(misuse, func(backend.Tensor) error { return p.Sync(p.ctx) })
}

// checkReport checks that misuse stops later work, and that report, given a valid
// tensor, returns the fault and clears it.
func (p *probe) checkReport(misuse func(), report func(backend.Tensor) error) {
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
	p.freeViews()
}

// checkBadIDs spoils one token's ids. That need not stop later work, but must leave no trace after its report.
func checkBadIDs(p *probe, absent bool) {
	a := newArguments(p, 2)
	if absent {
		list := make([]backend.Expert, side)
		list[0] = backend.Expert{Gate: a.weight, Up: a.weight, Down: a.weight}
		a.experts = p.newExperts(list)
	}
	mix := func(ids grid) backend.Tensor {
		dst := p.updated(filled(side, side, 0))
		p.MixExperts(dst, a.tensors[0], a.experts, backend.Choices{Experts: p.input(ids), Weights: a.tensors[1]})
		return dst
	}
	want := p.result(mix(everyRow(0, 1, 2, 3)))
	for i, bad := range badIDs {
		p.stage = bad.name
		ids := everyRow(0, 1, 2, 3)
		copy(ids.row(i%side), bad.ids)
		mix(ids)
		if p.Sync(p.ctx) == nil {
			failf("no fault was reported")
		}
		if p.Read(p.ctx, mix(ids), make([]float32, side*side)) == nil {
			failf("Read reported no fault")
		}
		checkBits(p.read(mix(everyRow(0, 1, 2, 3))), want, "before the fault")
	}
}

type foreignBuffer struct{}

func (foreignBuffer) Len() int { return math.MaxInt32 }

type viewMistake struct {
	name  string
	spoil func(p *probe, t *backend.Tensor)
}

var viewMistakes = slices.Concat(shapeMistakes, bufferMistakes)

var shapeMistakes = []viewMistake{
	{"lacks a row", func(_ *probe, t *backend.Tensor) { t.Rows-- }},
	{"lacks a column", func(_ *probe, t *backend.Tensor) { t.Cols-- }},
}

var bufferMistakes = []viewMistake{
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
	p.checkReport(func() { p.Copy(backend.Tensor{}, backend.Tensor{}) },
		func(src backend.Tensor) error { return p.Read(p.ctx, src, make([]float32, src.Rows*src.Cols)) })
}

func (p *probe) checkRefused(made backend.Resource, err error) {
	if err == nil {
		hold(p, made)
		failf("it was accepted")
	}
}

func checkLoadMisuse(p *probe) {
	data := make([]byte, 24)
	for _, m := range []quant.Matrix{
		{},
		{Format: quant.F32, Rows: 2, Cols: 4, Data: data},
		{Format: quant.F16, Rows: 2, Cols: 3, Data: data},
		{Format: quant.F32, Rows: -2, Cols: -3, Data: data},
		{Format: "unheard of", Rows: 2, Cols: 3, Data: data},
		{Format: quant.F32, Rows: 2, Cols: 3, Pitch: 4, Data: data},
		{Format: quant.F32, Rows: 2, Cols: 4, Pitch: 2, Data: data},
	} {
		for _, format := range []quant.Format{quant.None, quant.Int8} {
			p.stage = fmt.Sprintf("%d bytes as %d by %d of %q", len(m.Data), m.Rows, m.Cols, m.Format)
			p.checkRefused(p.Load(m, backend.LoadOptions{Quantize: format}))
		}
	}
	p.stage = ""
	valid := quant.Matrix{Format: quant.F32, Rows: 2, Cols: 3, Data: data}
	if _, err := p.Load(valid, backend.LoadOptions{Quantize: "unheard of"}); !errors.Is(err, errors.ErrUnsupported) {
		failf("quantizing to an unknown format gave %v, not ErrUnsupported", err)
	}
}

func checkPackedMisuse(p *probe) {
	kind := packing{format: quant.Int4, scales: quant.F16, blockCols: 8, layout: quant.GPTQ, zeros: anyZeros, shuffled: true}
	for _, mistake := range []struct {
		name  string
		spoil func(m *quant.Matrix)
	}{
		{"too few codes", func(m *quant.Matrix) { m.Data = m.Data[1:] }},
		{"too few scales", func(m *quant.Matrix) { m.Scales.Data = m.Scales.Data[2:] }},
		{"too few zero points", func(m *quant.Matrix) { m.Zeros = m.Zeros[4:] }},
		{"too few groups", func(m *quant.Matrix) { m.Groups = m.Groups[4:] }},
		{"a group past the end", func(m *quant.Matrix) { m.Groups[0] = 2 }},
		{"a negative group", func(m *quant.Matrix) { fill(m.Groups[:4], 0xff) }},
		{"a group that is too full", func(m *quant.Matrix) { clear(m.Groups) }},
		{"empty blocks", func(m *quant.Matrix) { m.Scales.BlockCols = 0 }},
		{"scales of no format", func(m *quant.Matrix) { m.Scales.Format = "" }},
		{"a short global scale", func(m *quant.Matrix) { m.Scales.Global = []byte{1} }},
		{"an unknown layout", func(m *quant.Matrix) { m.Layout = -1 }},
		{"a pitch on a layout", func(m *quant.Matrix) { m.Pitch, m.Groups = m.Cols, nil }},
		{"a layout on FP4", func(m *quant.Matrix) { m.Format = quant.NVFP4 }},
	} {
		p.stage = mistake.name
		m := p.packed(kind, 8, 16)
		mistake.spoil(&m)
		p.checkRefused(p.Load(m, backend.LoadOptions{}))
	}
}

func checkActivationsMisuse(p *probe) {
	m := p.packed(fp8ByRow, side, side)
	for _, rule := range []quant.Activations{
		{Format: quant.Int4}, {Format: quant.NVFP4}, {Format: quant.FP8, Group: -1},
		{Format: quant.FP8, Scale: -1}, {Format: quant.FP8, Scale: nan},
	} {
		p.stage = fmt.Sprintf("%+v", rule)
		p.checkRefused(p.Load(m, backend.LoadOptions{Activations: rule}))
	}
}

func checkExpertsMisuse(p *probe) {
	p.stage = "no experts"
	p.checkRefused(p.NewExperts(nil))
	p.stage = "only absent experts"
	p.checkRefused(p.NewExperts(make([]backend.Expert, 2)))
	for _, m := range weightMistakes {
		for i, name := range []string{"Gate", "Up", "Down"} {
			p.stage = m.name + " for " + name
			valid, a := p.anyWeight(side, side, quant.F32), newArguments(p, 0)
			m.spoil(p, a)
			w := []backend.Weight{valid, valid, valid}
			w[i] = a.weight
			p.checkRefused(p.NewExperts([]backend.Expert{{Gate: valid, Up: valid, Down: valid}, {Gate: w[0], Up: w[1], Down: w[2]}}))
		}
	}
}

func checkCacheMisuse(p *probe) {
	for _, layout := range []backend.CacheLayout{
		{},
		{Pages: 1, Layers: 1, Heads: 1, KeyDim: 4, ValueDim: 4, Format: "unheard of"},
		{Pages: 1, Layers: 1, Heads: 1, KeyDim: 4, ValueDim: 4, Format: quant.E8M0},
		{Pages: 1, Layers: 1, Heads: -1, KeyDim: 4, ValueDim: 4, Format: quant.F32},
		{Pages: 1, Layers: 1, Heads: 1, KeyDim: 4, ValueDim: 5, Latent: true, Format: quant.F32},
	} {
		p.stage = fmt.Sprintf("the layout %+v", layout)
		p.checkRefused(p.NewCache(layout))
	}
}
