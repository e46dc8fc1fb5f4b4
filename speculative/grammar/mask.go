package grammar

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"slices"

	core "github.com/eaglet/eaglet/speculative/internal/grammar"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

// maxTokens is far above any real vocabulary.
const maxTokens = 1 << 24

// A Tokenizer tells a [Vocabulary] what the tokens stand for. The Tokenizer of package chat implements it. Its
// methods may be called concurrently.
type Tokenizer interface {
	// Vocabulary returns the highest id plus one.
	Vocabulary() int
	// TokenBytes returns the bytes that a token stands for, or nil for an id without a token.
	TokenBytes(id int) []byte
	// IsControl reports whether a token structures the conversation, and so must not be used to spell text.
	IsControl(id int) bool
	// MarkerID returns the token of a marker such as <tool_call>, if it has one.
	MarkerID(marker string) (id int, found bool)
	// EncodeBare returns the tokens of a text, without BOS or the like. Only [Mask.Expected] depends on it.
	EncodeBare(text string) ([]int, error)
	// Decode returns the text of tokens. It may drop one space from the start.
	Decode(ids []int) string
}

// A Vocabulary makes masks over a tokenizer's tokens. It is safe for concurrent use.
//
// Masks of equal grammars share a cache, even if the grammars were compiled separately. The cache keeps the last
// 256 grammars, within about 128 MiB. Each grammar that is in use may add 32 MiB, after which its cache is emptied.
type Vocabulary struct {
	inner *matcher.Vocabulary
	err   error
}

// NewVocabulary indexes a tokenizer's tokens. That takes about a second for each million tokens, so keep the
// result. There must be at least one end token. [Vocabulary.NewMask] reports any error in the arguments.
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

// NewMask returns a mask for one generation, whose output is decoded as a new text. It is an error if no output can
// match g, or if g needs a character that the tokenizer cannot spell.
func (v *Vocabulary) NewMask(g *Grammar) (*Mask, error) { return v.NewMaskAfter(g, nil) }

// NewMaskAfter is like [Vocabulary.NewMask], for output that continues a raw prompt and is decoded with
// chat.DecoderOptions.After. The two differ only for tokenizers that drop the first space of a text.
func (v *Vocabulary) NewMaskAfter(g *Grammar, prompt []int) (*Mask, error) {
	if v == nil || v.inner == nil && v.err == nil {
		return nil, errors.New("the Vocabulary did not come from NewVocabulary")
	}
	if v.err != nil {
		return nil, v.err
	}
	inner, err := (*core.Grammar)(g).NewMask(v.inner, prompt)
	if err != nil {
		return nil, err
	}
	return &Mask{inner}, nil
}

// A Mask follows one generation, and says which tokens may come next. It implements speculative.GrammarMask. It
// comes from [Vocabulary.NewMask], and is not safe for concurrent use.
//
// Outside free text such as reasoning, the output is valid UTF-8. An id without a token is never allowed. After an
// end token, only end tokens are allowed.
type Mask struct{ inner *matcher.Mask }

func (m *Mask) made() bool { return m != nil && m.inner != nil }

// Accept advances the mask by one token. It returns false, and changes nothing, if the token is not allowed or is
// too much work to follow.
func (m *Mask) Accept(token int) bool { return m.made() && m.inner.Accept(token) }

// Rewind takes back the last count tokens that the mask accepted, or all if there are fewer.
func (m *Mask) Rewind(count int) {
	if m.made() {
		m.inner.Rewind(count)
	}
}

// Allowed returns the tokens that may come next: bit t%64 of word t/64 is set for token t. The caller must not
// change the words, which are valid until the next Accept or Rewind. If the mask is too much work to compute, the
// error wraps [ErrTooComplex].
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

// Apply sets bias to −∞ for each token that may not come next. bias may be longer than the tokenizer's vocabulary.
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

// Loose reports whether the output is in free text, such as reasoning, where almost every token is allowed.
func (m *Mask) Loose() bool { return m.made() && m.inner.Loose() }

// Expected returns up to most tokens that will very likely come next, without advancing the mask. The mask allows
// all of them in turn. They spell the text that the grammar forces, except for a last token that may merge with
// what follows. Where JSON allows white space, they repeat the layout that the output has used so far.
func (m *Mask) Expected(most int) []int {
	if !m.made() {
		return nil
	}
	return m.inner.Expected(most)
}
