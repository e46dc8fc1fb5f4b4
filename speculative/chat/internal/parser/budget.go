package parser

import (
	"fmt"

	"github.com/eaglet/eaglet/speculative/grammar"
)

const (
	// maxGrammarBytes is for all the tools of a request, since a schema of a few words can take megabytes.
	maxGrammarBytes = 64 << 20
	// maxFailures is how many of their schemas may prove too complex, which can take long to find out.
	maxFailures = 4
)

// A grammarBudget bounds the work and memory of a request's tools.
type grammarBudget struct {
	grammars []*grammar.Grammar
	// Grammars share parts, such as formats, so the sum of their sizes is too high. bytes is their
	// size together when it was last measured, and added the sum of those since.
	bytes, added int
	failures     int
}

func (b *grammarBudget) add(g *grammar.Grammar) {
	b.grammars, b.added = append(b.grammars, g), b.added+g.Size()
}

func (b *grammarBudget) check() error {
	if b.added > maxGrammarBytes/4 {
		b.bytes, b.added = grammar.Sequence(b.grammars...).Size(), 0
	}
	switch {
	case b.bytes > maxGrammarBytes:
		return fmt.Errorf("%w, since the grammars of the tools come to more than %d MiB", grammar.ErrTooComplex, maxGrammarBytes>>20)
	case b.failures > maxFailures:
		return fmt.Errorf("%w for more than %d of the tools", grammar.ErrTooComplex, maxFailures)
	}
	return nil
}
