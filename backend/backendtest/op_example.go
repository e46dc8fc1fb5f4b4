package backendtest

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/operand"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// An example gives values to an [op.Example], of whatever operation.
type example struct {
	*probe
	op.Example
	weights []weight
	// With InPlace, these number the two tensors that are one.
	firstDst, firstSrc int
}

// inputs are one token's rows in each tensor of an example, destinations included.
type inputs []grid

func operandsOf(o op.Op) operand.Copy {
	c, err := operand.CopyOf(o)
	must(err)
	return c
}

func newExample(p *probe, declared op.Example) *example {
	e, c := &example{probe: p, Example: declared}, operandsOf(declared.Op)
	for _, w := range operand.All[backend.Weight](c) {
		e.weights = append(e.weights, p.load(p.normal((*w).Shape()), quant.BF16))
	}
	e.firstDst = slices.IndexFunc(c.Tensors(), func(t operand.Tensor) bool { return t.Written })
	e.firstSrc = slices.IndexFunc(c.Tensors(), func(t operand.Tensor) bool { return !t.Written })
	return e
}

// draw returns a new token's inputs. Now and then one holds NaN.
func (e *example) draw() (in inputs) {
	const nanEvery = 12
	for _, t := range operandsOf(e.Op).Tensors() {
		g := e.normal(t.Rows, t.Cols)
		if e.random.IntN(nanEvery) == 0 {
			g.values[e.random.IntN(len(g.values))] = nan
		}
		in = append(in, g)
	}
	return in
}

// bind returns the operation on the backend's own tensors and weights, for some tokens.
func (e *example) bind(at backend.CacheLayer, tokens []inputs) operand.Copy {
	c := operandsOf(e.Op)
	tensors := c.Tensors()
	for i, t := range tensors {
		values := grid{cols: t.Cols}
		for _, in := range tokens {
			values.extend(in[i])
		}
		if t.Written || e.InPlace && i == e.firstSrc {
			*t.Tensor = e.updated(values)
		} else {
			*t.Tensor = e.input(values)
		}
	}
	if e.InPlace {
		*tensors[e.firstDst].Tensor = *tensors[e.firstSrc].Tensor
	}
	for i, w := range operand.All[backend.Weight](c) {
		*w = e.weights[i].handle
	}
	for _, layer := range operand.All[backend.CacheLayer](c) {
		*layer = at
	}
	return c
}

// run returns a row for each token, with all its results side by side. queue is [op.Run], or what stands for it.
func (e *example) run(queue func(backend.Backend, op.Op), at backend.CacheLayer, tokens []inputs) (results grid) {
	c := e.bind(at, tokens)
	queue(e.Backend, c.Op().(op.Op))
	for _, t := range c.Tensors() {
		if t.Written {
			values := e.result(*t.Tensor).values
			results = results.beside(grid{len(tokens), len(values) / max(len(tokens), 1), values})
		}
	}
	return results
}

// expected returns a token's row of run, by the reference. The token brings its part of the cache.
func (e *example) expected(in inputs, token op.Token) (row []estimate) {
	token.Tensors, token.Weights, token.MatrixUnits = map[backend.Tensor][][]float64{}, map[backend.Weight][][]float64{}, e.matrixUnits
	c := operandsOf(e.Op)
	for i, t := range c.Tensors() {
		if e.InPlace && i == e.firstDst {
			i = e.firstSrc
		}
		t.Offset = i // which tells tensors of one shape apart
		token.Tensors[*t.Tensor] = in[i].table()
	}
	for i, w := range operand.All[backend.Weight](c) {
		*w, token.Weights[e.weights[i].handle] = e.weights[i].handle, e.weights[i].values
	}
	for _, r := range c.Op().(op.Op).Reference(token) {
		row = append(row, estimates(r.Values, r.Tolerances)...)
	}
	return row
}

// checkResults holds a token's results to the reference, which must cover them all.
func (e *example) checkResults(got grid, want []estimate) {
	if len(want) != got.cols {
		failf("the reference gives %d values for a token, whose destinations have %d", len(want), got.cols)
	}
	expectation{want}.check(got)
}
