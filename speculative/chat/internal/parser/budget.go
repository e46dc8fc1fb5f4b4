package parser

import (
	"fmt"

	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

const (
	// maxGrammarBytes bounds all the tools of a request together, since a short schema can compile to megabytes.
	maxGrammarBytes = 64 << 20
	// maxFailures bounds how many schemas may prove too complex, since each takes long to fail.
	maxFailures = 4
)

// A grammarBudget bounds the work and memory of a request's tools.
type grammarBudget struct {
	grammars []*grammar.Grammar
	// Grammars share parts, such as formats, so the sum of their sizes is too high. bytes is their joint size when
	// it was last measured. added is the sum of the sizes of those added since.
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
