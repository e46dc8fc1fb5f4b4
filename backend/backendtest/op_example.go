package backendtest

import (
	"cmp"
	"math"
	"reflect"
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
	// loaded has the backend's own form of each resource, by its place among the operands.
	loaded  map[int]backend.Resource
	weights map[backend.Weight][][]float64
	experts map[backend.Experts][]expertValues
	// stores is set if the operation writes to its cache, where NaN would hide all later results.
	stores bool
	// With InPlace, these number the two tensors that are one.
	firstDst, firstSrc int
}

type expertValues = struct{ Gate, Up, Down [][]float64 }

// inputs are one token's rows in each tensor of an example, destinations included.
type inputs []grid

func operandsOf(o op.Op) operand.Copy {
	c, err := operand.CopyOf(o)
	must(err)
	return c
}

func newExample(p *probe, declared op.Example) *example {
	c := operandsOf(declared.Op)
	e := &example{probe: p, Example: declared, loaded: make(map[int]backend.Resource), weights: make(map[backend.Weight][][]float64)}
	e.experts = make(map[backend.Experts][]expertValues)
	for i, o := range c.Operands {
		switch value := reflect.ValueOf(o.Value).Elem().Interface().(type) {
		case backend.Weight:
			e.loaded[i] = e.loadWeight(value)
		case op.ExampleRotary:
			e.loaded[i] = e.loadRotary(value)
		case op.ExampleExperts:
			e.loaded[i] = e.loadExperts(value)
		case backend.CacheLayer:
			e.stores = o.Written
		}
	}
	e.firstDst = slices.IndexFunc(c.Tensors(), func(t operand.Tensor) bool { return t.Written })
	e.firstSrc = slices.IndexFunc(c.Tensors(), func(t operand.Tensor) bool { return !t.Written })
	return e
}

// loadWeight makes a matrix's products about as large as its inputs.
func (e *example) loadWeight(like backend.Weight) backend.Weight {
	values := e.normal(like.Shape())
	if values.rows > 1 {
		scaleRow(values.values, float32(1/math.Sqrt(float64(values.cols))))
	}
	declared, _ := like.(op.ExampleWeight)
	w := e.load(values, cmp.Or(declared.Format, quant.BF16))
	e.weights[w.handle] = w.values
	return w.handle
}

func (e *example) loadRotary(like op.ExampleRotary) backend.Rotary {
	return e.newRotary(backend.RotaryTable{Frequencies: e.normal(1, like.Pairs).values, Scale: 1.1, Adjacent: like.Adjacent})
}

func (e *example) loadExperts(like op.ExampleExperts) backend.Experts {
	list, down := make([]backend.Expert, like.Count), like.Gate
	down.Rows, down.Cols = down.Cols, down.Rows
	for i := like.Absent; i < like.Count; i++ {
		list[i] = backend.Expert{Gate: e.loadWeight(like.Gate), Up: e.loadWeight(like.Gate), Down: e.loadWeight(down)}
	}
	loaded := e.newExperts(list)
	for _, member := range list {
		e.experts[loaded] = append(e.experts[loaded], expertValues{e.weights[member.Gate], e.weights[member.Up], e.weights[member.Down]})
	}
	return loaded
}

// withResources returns the operation on the backend's own resources.
func (e *example) withResources() operand.Copy {
	c := operandsOf(e.Op)
	for i, resource := range e.loaded {
		reflect.ValueOf(c.Operands[i].Value).Elem().Set(reflect.ValueOf(resource))
	}
	return c
}

// draw returns a new token's inputs. Now and then one holds NaN.
func (e *example) draw() (in inputs) {
	const nanEvery, keptOneIn = 12, 8
	for i, t := range operandsOf(e.Op).Tensors() {
		g := e.normal(t.Rows, t.Cols)
		for n := 0; e.IDs > 0 && i == e.firstSrc && n < len(g.values); n++ {
			g.values[n] = float32(e.random.IntN(e.IDs+1) - 1)
		}
		for n := 0; e.Sparse && i == e.firstDst && n < len(g.values); n++ {
			if e.random.IntN(keptOneIn) > 0 {
				g.values[n] = float32(math.Inf(-1))
			}
		}
		if e.random.IntN(nanEvery) == 0 && !e.stores && t.Rows > 0 {
			g.values[e.random.IntN(len(g.values))] = nan
		}
		for row := 0; e.Choices > 0 && i == e.firstSrc && row < t.Rows; row++ {
			for k, id := range slices.Sorted(slices.Values(e.random.Perm(e.Choices)[:t.Cols])) {
				g.row(row)[k] = float32(id)
			}
		}
		in = append(in, g)
	}
	return in
}

// bind returns the operation on the backend's own tensors and weights, for some tokens.
func (e *example) bind(at backend.CacheLayer, tokens []inputs) operand.Copy {
	c := e.withResources()
	tensors := c.Tensors()
	for i, t := range tensors {
		values, together := grid{cols: t.Cols}, t.Rows
		if t.Stacked {
			together = 1
		}
		for first := 0; first < t.Rows; first += together {
			for _, in := range tokens {
				values.extend(in[i].slice(first, first+together))
			}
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
	token.Tensors, token.Weights, token.Experts, token.MatrixUnits = map[backend.Tensor][][]float64{}, e.weights, e.experts, e.matrixUnits
	c := e.withResources()
	for i, t := range c.Tensors() {
		if e.InPlace && i == e.firstDst {
			i = e.firstSrc
		}
		t.Offset = i // which tells tensors of one shape apart
		token.Tensors[*t.Tensor] = in[i].table()
	}
	for _, r := range c.Op().(op.Basic).Reference(token) {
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
