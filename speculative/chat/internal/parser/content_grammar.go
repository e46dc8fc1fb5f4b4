package parser

import (
	"errors"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// mayBegin reports whether an output of g may begin with text. A fault in g is left for its mask to report.
func mayBegin(g *grammar.Grammar, text string) bool {
	mask, err := byteMask(g)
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

// notBeginning bans from g each of the markers that it may begin with.
func notBeginning(g *grammar.Grammar, markers []string) (*grammar.Grammar, error) {
	for _, marker := range markers {
		if !mayBegin(g, marker) {
			continue
		}
		g = grammar.Without(g, marker)
		if _, err := byteMask(g); errors.Is(err, errors.ErrUnsupported) {
			return nil, fault.Unsupported("content that may begin with %s, unless its grammar is a pattern or a choice", marker)
		}
	}
	return g, nil
}

func byteMask(g *grammar.Grammar) (*grammar.Mask, error) { return byteVocabulary().NewMask(g) }

func byteVocabulary() *grammar.Vocabulary {
	return grammar.NewVocabulary(byteTokens{}, []int{int(endByte[0])})
}

// byteTokens is a tokenizer with a token for each byte, and no other.
type byteTokens struct{}

func (byteTokens) Vocabulary() int             { return 256 }
func (byteTokens) TokenBytes(id int) []byte    { return []byte{byte(id)} }
func (byteTokens) IsSpecial(int) bool          { return false }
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
