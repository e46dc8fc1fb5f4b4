package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

var banned = float32(math.Inf(-1))

var pickRules = []backend.PickRule{
	{},
	{TopK: 3, TopP: 0.5, MinP: 0.1},
	{Temperature: 1},
	{Temperature: 1e-6},
	{Temperature: 50, TopP: 1},
	{Temperature: 1, TopK: 1},
	{Temperature: 2, TopK: 5},
	{Temperature: 0.7, TopK: 1000},
	{Temperature: 1, TopP: 0.3},
	{Temperature: 0.6, TopP: 0.95},
	{Temperature: 1, TopP: 1e-9},
	{Temperature: 3, TopK: 20, TopP: 0.5},
	{Temperature: 0.5, MinP: 0.97},
	{Temperature: 1, MinP: 1},
	{Temperature: 1.5, TopK: 40, TopP: 0.8, MinP: 0.6},
}

// logitShapes turn normal values into logits.
var logitShapes = []func(x float32) float32{
	func(x float32) float32 { return x / 64 }, // nearly flat
	func(x float32) float32 { return x },
	func(x float32) float32 { return 30*x - 500 },                             // sharp
	func(x float32) float32 { return x * 0 },                                  // flat, with zeros of both signs
	func(x float32) float32 { return float32(math.Round(2*float64(x))) / 16 }, // many ties
	func(x float32) float32 { // mostly banned
		if x < 0.5 {
			return banned
		}
		return x
	},
}

func pickParts() []part {
	parts := []part{{"Pick/not finite", checkPickNotFinite}, {"misuse/Pick", checkPickMisuse}}
	for _, size := range []struct{ cols, shapes int }{{1, 6}, {2, 6}, {7, 6}, {65, 6}, {300, 6}, {1031, 6}, {20011, 1}} {
		parts = append(parts, part{fmt.Sprintf("Pick/%d columns", size.cols), func(p *probe) {
			for _, mapped := range []bool{false, true} {
				tokens, vector := p.pickTokens(size.cols, mapped)
				p.checkPicks(p.lotteries(tokens, size.shapes), vector)
			}
		}})
	}
	return parts
}

// pickTokens returns each column's token, and the vector that says so unless it is the column's number.
func (p *probe) pickTokens(cols int, mapped bool) ([]int, backend.Weight) {
	tokens := interval(0, cols)
	if !mapped {
		return tokens, nil
	}
	vector := filled(1, cols, 0)
	for col, place := range p.random.Perm(cols) {
		tokens[col] = 70_001 + 7*place // more than 16 bits hold
		vector.values[col] = float32(tokens[col])
	}
	return tokens, p.load(vector, quant.F32).handle
}

// lotteries has each rule rigged both ways on the first so many shapes, and left to chance on one of any shape.
func (p *probe) lotteries(tokens []int, shapes int) (all []sampler) {
	add := func(rule backend.PickRule, shape int) sampler {
		rule.Key = p.random.Uint64()
		l := sampler{rule, p.normal(1, len(tokens)).values, tokens}
		for col, x := range l.logits {
			l.logits[col] = logitShapes[shape](x)
		}
		all = append(all, l)
		return l
	}
	for _, rule := range pickRules {
		for shape := range shapes {
			add(rule, shape).rig(true)
			add(rule, shape).rig(false)
		}
		add(rule, p.random.IntN(len(logitShapes)))
	}
	return all
}

// checkPickNotFinite spoils rows among sound ones, in columns that the filters would drop too.
func checkPickNotFinite(p *probe) {
	for _, cols := range []int{1, 45, 1100} {
		tokens, vector := p.pickTokens(cols, cols == 45)
		all := p.lotteries(tokens, 2)
		for i, l := range all {
			switch col := []int{0, cols - 1, p.random.IntN(cols)}[i%3]; i % 7 {
			case 0:
				l.logits[col] = nan
			case 1:
				l.logits[col] = -nan
			case 2:
				l.logits[col] = -banned
			case 3:
				fill(l.logits, banned)
			case 4:
				fill(l.logits, banned)
				l.logits[col] = -math.MaxFloat32
			}
		}
		p.checkPicks(all, vector)
	}
}

func (p *probe) checkPicks(all []sampler, tokens backend.Weight) {
	p.stage = fmt.Sprintf("%d columns, mapped to tokens: %t", len(all[0].logits), tokens != nil)
	var logits grid
	var rules []backend.PickRule
	var want expectation
	for _, l := range all {
		if token, certain := l.draw(); certain {
			logits.extend(grid{1, len(l.logits), l.logits})
			rules, want = append(rules, l.PickRule), append(want, []estimate{{value: float64(token)}})
		}
	}
	p.checkRows(want, func(from, to int) grid {
		dst, lent := p.output(to-from, 1), slices.Clone(rules[from:to])
		p.Backend.(backend.Picker).Pick(dst, p.input(logits.slice(from, to)), tokens, lent)
		clear(lent)
		return p.result(dst)
	})
}

func checkPickMisuse(p *probe) {
	operation{"Pick", 2, func(p *probe, a *arguments) {
		p.Backend.(backend.Picker).Pick(a.tensors[0], a.tensors[1], a.vector, a.rules)
	}, slices.Concat(vectorMistakes, []mistake{
		{"too few rules", func(_ *probe, a *arguments) { a.rules = a.rules[1:] }},
		{"too many rules", func(_ *probe, a *arguments) { a.rules = append(a.rules, backend.PickRule{}) }},
		{"two columns of results", func(p *probe, a *arguments) { a.tensors[0] = p.output(side, 2) }},
		{"no logits", func(_ *probe, a *arguments) { a.tensors[1].Cols, a.vector = 0, nil }},
		{"a negative temperature", func(_ *probe, a *arguments) { a.rules[1].Temperature = -1 }},
		{"a temperature of NaN", func(_ *probe, a *arguments) { a.rules[side-1].Temperature = math.NaN() }},
	})}.checkWith(p, func(a *arguments) {
		a.tensors[0], a.rules = p.output(side, 1), make([]backend.PickRule, side)
		_, a.vector = p.pickTokens(side, true)
	})
}
