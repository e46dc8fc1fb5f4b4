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

// endByte is the end token of byteTokens. No UTF-8 has it.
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
	return matcher.NewVocabulary(byteTokens{}, []int{int(endByte[0])})
}

// byteTokens is a tokenizer with a token for each byte, and no other.
type byteTokens struct{}

func (byteTokens) Vocabulary() int             { return 256 }
func (byteTokens) TokenBytes(id int) []byte    { return []byte{byte(id)} }
func (byteTokens) IsControl(int) bool          { return false }
func (byteTokens) MarkerID(string) (int, bool) { return 0, false }

func (byteTokens) EncodeBare(text string) (ids []int, _ error) {
	for _, b := range []byte(text) {
		ids = append(ids, int(b))
	}
	return ids, nil
}

func (byteTokens) Decode(ids []int) string {
	text := make([]byte, len(ids))
	for i, id := range ids {
		text[i] = byte(id)
	}
	return string(text)
}
