package parser

import (
	"github.com/eaglet/eaglet/speculative/internal/grammar"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

// mayBegin reports whether an output of g may begin with text. A fault in g is left for its mask to report.
func mayBegin(g *grammar.Grammar, text string) bool {
	mask, err := g.NewMask(byteVocabulary(), nil)
	if err != nil {
		return false
	}
	for _, b := range []byte(text) {
		if !mask.Accept(int(b)) {
			return false
		}
	}
	return true
}

// endByte is the end token of byteVocabulary. It never occurs in UTF-8.
const endByte = "\xff"

func matches(g *grammar.Grammar, text string) bool { return mayBegin(g, text+endByte) }

// notBeginning bans from g each of the markers that it may begin with. No JSON begins with a marker, so a grammar
// that needs the ban is a pattern or a choice, as [grammar.Without] requires.
func notBeginning(g *grammar.Grammar, markers []string) *grammar.Grammar {
	for _, marker := range markers {
		if mayBegin(g, marker) {
			g = grammar.Without(g, marker)
		}
	}
	return g
}

func byteVocabulary() *matcher.Vocabulary {
	return matcher.NewVocabulary(matcher.ByteTokenizer{}, []int{int(endByte[0])})
}
