package backendtest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/operand"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// misuseTokens is the number of tokens in a call that is to be spoiled.
const misuseTokens = 2

// anyCall binds an example to new operands, with a cache of one page and one layer.
func (e *example) anyCall(tokens int) operand.Copy {
	var at backend.CacheLayer
	if layout := e.Cache; layout != (backend.CacheLayout{}) {
		layout.Pages, layout.Layers, layout.Format = 1, 1, quant.F32
		at = backend.CacheLayer{Cache: e.newCache(layout), Plan: e.plan(sequence(0, 0, chainParents(tokens)...))}
	}
	return e.bind(at, slices.Repeat([]inputs{e.draw()}, tokens))
}

// runOp queues an operation with its present operands.
func (p *probe) runOp(c operand.Copy) { runKernel(p.Backend, c.Op().(op.Op)) }

func (e *example) checkRefusal() {
	c := e.anyCall(1)
	e.checkFault(func() { e.runOp(c) })
}

// checkMisuse spoils each operand in turn. It makes the valid call first, so that each fault is due to its one mistake.
func (e *example) checkMisuse() {
	e.stage = "a valid call"
	e.runOp(e.anyCall(misuseTokens))
	e.sync()
	for i, declared := range operandsOf(e.Op).Operands {
		try := func(name string, spoil func(value any)) {
			e.stage = fmt.Sprintf("operand %d: %s", i+1, name)
			c := newExample(e.probe, e.Example).anyCall(misuseTokens)
			e.checkFault(func() {
				spoil(c.Operands[i].Value)
				e.runOp(c)
			})
		}
		switch value := declared.Value.(type) {
		case *backend.Tensor:
			for _, m := range slices.Concat(e.refusedShapes(i), bufferMistakes) {
				try("it "+m.name, func(value any) { m.spoil(e.probe, value.(*backend.Tensor)) })
			}
		case *backend.Weight:
			for _, m := range badWeights {
				if *value == nil || declared.Optional && strings.Contains(m.name, "nil") {
					continue
				}
				try(m.name, func(value any) {
					a := arguments{weight: *value.(*backend.Weight)}
					m.spoil(e.probe, &a)
					*value.(*backend.Weight) = a.weight
				})
			}
		case *backend.Rotary, *backend.Experts:
			if e.loaded[i] != nil {
				try("it is released", func(value any) { reflect.ValueOf(value).Elem().Interface().(backend.Resource).Release() })
			}
		case *backend.CacheLayer:
			for _, m := range slices.Concat(cacheMistakes, layerMistakes, badPlans) {
				try(m.name, func(value any) {
					a := arguments{CacheLayer: *value.(*backend.CacheLayer)}
					m.spoil(e.probe, &a)
					*value.(*backend.CacheLayer) = a.CacheLayer
				})
			}
		}
	}
}

// refusedShapes returns those of shapeMistakes that the operation refuses in operand i.
func (e *example) refusedShapes(i int) []viewMistake {
	return slices.DeleteFunc(slices.Clone(shapeMistakes), func(m viewMistake) bool {
		c := e.anyCall(misuseTokens)
		m.spoil(e.probe, c.Operands[i].Value.(*backend.Tensor))
		return c.Op().(op.Op).Validate(op.Sizes{Cache: e.Cache, Tokens: misuseTokens}) == nil
	})
}

// unknownOp is in no backend's list.
type unknownOp struct{ op.Scale }

func checkUnknownOps(p *probe) {
	for _, o := range []op.Op{nil, unknownOp{}} {
		p.stage = fmt.Sprintf("%T", o)
		p.checkFault(func() { op.Run(p.Backend, o) })
		if op.Run(p.Backend, o); !errors.Is(p.Sync(p.ctx), errors.ErrUnsupported) {
			failf("the fault is not ErrUnsupported")
		}
	}
}
