package grammar

import core "github.com/eaglet/eaglet/speculative/internal/grammar"

// Package chat builds the grammars of tool calls from these, so masks are tested on them too.

func Text(text string) *Grammar           { return (*Grammar)(core.Text(text)) }
func Marker(text string) *Grammar         { return (*Grammar)(core.Marker(text)) }
func AnyText(until ...string) *Grammar    { return (*Grammar)(core.AnyText(until...)) }
func Sequence(parts ...*Grammar) *Grammar { return (*Grammar)(core.Sequence(unwrap(parts)...)) }
func Either(parts ...*Grammar) *Grammar   { return (*Grammar)(core.Either(unwrap(parts)...)) }

func Without(g *Grammar, text string) *Grammar {
	return (*Grammar)(core.Without((*core.Grammar)(g), text))
}

func Repeat(g *Grammar, least, most int) *Grammar {
	return (*Grammar)(core.Repeat((*core.Grammar)(g), least, most))
}

func unwrap(parts []*Grammar) (inner []*core.Grammar) {
	for _, part := range parts {
		inner = append(inner, (*core.Grammar)(part))
	}
	return inner
}
