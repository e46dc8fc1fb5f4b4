package backendtest

import (
	"reflect"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// opParts checks operations from their declarations alone.
func opParts(ops []op.Op) []part {
	parts := []part{{"misuse/RunOp", checkUnknownOps}}
	for _, o := range ops {
		name, examples := reflect.TypeOf(o).Name(), o.Examples()
		if len(examples) == 0 {
			parts = append(parts, part{name, func(*probe) { failf("the operation has no example") }})
		}
		_, fused := o.(op.Fused)
		if _, basic := o.(op.Basic); basic == fused {
			parts, examples = append(parts, part{name, func(*probe) { failf("the operation must have either Reference or Unfused") }}), nil
		}
		for i, e := range examples {
			if i == 0 {
				parts = append(parts, part{"misuse/" + name, func(p *probe) { newExample(p, e).checkMisuse() }})
			}
			switch {
			case e.Op.Validate(op.Sizes{Cache: e.Cache, Tokens: 1}) != nil:
				parts = append(parts, part{"misuse/" + name + "/" + e.Name, func(p *probe) { newExample(p, e).checkRefusal() }})
			case e.Cache == backend.CacheLayout{} && fused:
				parts = append(parts, part{name + "/" + e.Name, func(p *probe) { newExample(p, e).checkFusedBatch() }})
			case e.Cache == backend.CacheLayout{}:
				parts = append(parts, part{name + "/" + e.Name, func(p *probe) { newExample(p, e).checkAnyBatch() }})
			default:
				parts = append(parts, cacheOpParts(name, e, i)...)
			}
		}
	}
	return parts
}

const sameBits = "by the operations that must give the same"

// checkAnyBatch is for an operation without a cache.
func (e *example) checkAnyBatch() {
	tokens, want := make([]inputs, batchRows), make(expectation, batchRows)
	for i := range tokens {
		tokens[i] = e.draw()
		want[i] = e.expected(tokens[i], op.Token{})
	}
	e.checkResults(e.run(runKernel, backend.CacheLayer{}, tokens[:1]), want[0])
	e.checkRows(want, func(from, to int) grid {
		got := e.run(runKernel, backend.CacheLayer{}, tokens[from:to])
		if e.Same != nil {
			checkBits(got, e.run(e.Same, backend.CacheLayer{}, tokens[from:to]), sameBits)
		}
		return got
	})
}

const unfusedBits = "by the operations that it joins"

// runKernel differs from [op.Run] in that it never takes a method of the backend instead.
func runKernel(b backend.Backend, o op.Op) { b.(op.Runner).RunOp(o) }

func runUnfused(b backend.Backend, o op.Op) { o.(op.Fused).Unfused(b) }

// checkFusedBatch is checkAnyBatch with the unfused form for a reference.
func (e *example) checkFusedBatch() {
	tokens := make([]inputs, batchRows)
	for i := range tokens {
		tokens[i] = e.draw()
	}
	want := e.run(runUnfused, backend.CacheLayer{}, tokens)
	e.checkBatches(len(tokens), func(whole grid) { checkBits(whole, want, unfusedBits) },
		func(from, to int) grid { return e.run(runKernel, backend.CacheLayer{}, tokens[from:to]) })
}
