package grammar

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/speculative/grammar/internal/matcher"
)

// maxTokens is far above any real vocabulary.
const maxTokens = 1 << 24

// A Tokenizer is what a [Vocabulary] needs of one. Package chat's has these methods. They may be
// called concurrently. If it also has IsStructural(id int) bool, that says which tokens count as special.
type Tokenizer interface {
	// Vocabulary returns the highest id plus one.
	Vocabulary() int
	// TokenBytes returns what a token stands for, and nothing for an id without a token.
	TokenBytes(id int) []byte
	// IsSpecial reports whether decoding drops a token.
	IsSpecial(id int) bool
	// MarkerID returns the token that a [Marker] stands for, if there is one.
	MarkerID(marker string) (id int, found bool)
	// EncodeBare returns the tokens of a text, with none around them. Only [Mask.Expected] depends on it.
	EncodeBare(text string) ([]int, error)
	// Decode returns the text of tokens. It may drop one space from the start.
	Decode(ids []int) string
}

// A Vocabulary makes masks over a tokenizer's tokens. It is safe for concurrent use.
//
// Masks of grammars with the same structure share what they work out. That is kept for the last
// 256 grammars, within about 128 MiB, and one grammar starts afresh when it has added 32 MiB.
type Vocabulary struct {
	inner *matcher.Vocabulary
	err   error
}

// NewVocabulary indexes the tokens, which takes about a second for each million, so keep the result.
// Masks allow the end tokens just where their grammars are complete, and there must be at least one.
// A fault in the arguments is reported by [Vocabulary.NewMask].
func NewVocabulary(t Tokenizer, endTokens []int) *Vocabulary {
	switch {
	case isNil(t) || t.Vocabulary() <= 0 || t.Vocabulary() > maxTokens:
		return &Vocabulary{err: fmt.Errorf("a vocabulary needs a tokenizer with from 1 to %d tokens", maxTokens)}
	case len(endTokens) == 0:
		return &Vocabulary{err: errors.New("there is no end token, so no output could end")}
	case slices.Min(endTokens) < 0 || slices.Max(endTokens) >= maxTokens:
		return &Vocabulary{err: fmt.Errorf("the end tokens %d are not all ids", endTokens)}
	}
	return &Vocabulary{inner: matcher.NewVocabulary(t, endTokens)}
}

func isNil(t Tokenizer) bool {
	value := reflect.ValueOf(t)
	return t == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// NewMask returns a mask for one generation, whose output is decoded as a new text. It is an error
// if no output can match g, or if g has a character that the tokenizer cannot spell.
func (v *Vocabulary) NewMask(g *Grammar) (*Mask, error) { return v.NewMaskAfter(g, nil) }

// NewMaskAfter is [Vocabulary.NewMask] for output that is decoded after a raw prompt, as with
// chat.DecoderOptions.After. They differ only for tokenizers that drop the first space of a text.
func (v *Vocabulary) NewMaskAfter(g *Grammar, prompt []int) (*Mask, error) {
	if v == nil || v.inner == nil && v.err == nil {
		return nil, errors.New("the Vocabulary did not come from NewVocabulary")
	}
	if err := cmp.Or(v.err, g.check()); err != nil {
		return nil, err
	}
	inner, err := v.inner.NewMask(g.node, prompt)
	if err != nil {
		return nil, err
	}
	return &Mask{inner}, nil
}

// A Mask follows one generation, as a speculative.GrammarMask. It comes from [Vocabulary.NewMask], and
// is not safe for concurrent use.
//
// Outside [AnyText], the output is valid UTF-8 and has special tokens only as markers. After an end
// token, only end tokens are allowed. Ids without a token never are.
type Mask struct{ inner *matcher.Mask }

func (m *Mask) made() bool { return m != nil && m.inner != nil }

// Accept moves past a token. If that is not allowed, or is too much work to follow, it returns false and stays.
func (m *Mask) Accept(token int) bool { return m.made() && m.inner.Accept(token) }

// Rewind takes back the last count tokens that the mask accepted, or all if there are fewer.
func (m *Mask) Rewind(count int) {
	if m.made() {
		m.inner.Rewind(count)
	}
}

// Allowed returns the tokens that may come next: bit t%64 of word t/64 is set for token t. The words
// are read-only, and valid until the mask moves. The error wraps [ErrTooComplex].
func (m *Mask) Allowed() ([]uint64, error) {
	if !m.made() {
		return nil, errors.New("the Mask did not come from NewMask")
	}
	words, err := m.inner.Allowed()
	if err != nil {
		return nil, err
	}
	return words, nil
}

// Apply sets the tokens that may not come next to −∞. There may be more than the tokenizer has.
func (m *Mask) Apply(bias []float32) error {
	words, err := m.Allowed()
	if err != nil {
		return err
	}
	for start := 0; start < len(bias); start += 64 {
		run := bias[start:min(start+64, len(bias))]
		banned := ^uint64(0) >> (64 - len(run))
		if start/64 < len(words) {
			banned &^= words[start/64]
		}
		for ; banned != 0; banned &= banned - 1 {
			run[bits.TrailingZeros64(banned)] = float32(math.Inf(-1))
		}
	}
	return nil
}

// Loose reports whether the output is in [AnyText], where next to nothing is banned.
func (m *Mask) Loose() bool { return m.made() && m.inner.Loose() }

// Expected returns up to most tokens that will very likely come next. All are allowed in turn, and the
// mask stays where it is. They spell what the grammar forces, as the tokenizer would, but for an end
// that may merge with what follows. In JSON's optional white space they repeat the output's layout so far.
func (m *Mask) Expected(most int) []int {
	if !m.made() {
		return nil
	}
	return m.inner.Expected(most)
}
