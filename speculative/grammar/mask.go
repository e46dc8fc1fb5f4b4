package grammar

import "errors"

// A Tokenizer is what a [Vocabulary] needs of one. Package chat's has these methods.
type Tokenizer interface {
	Vocabulary() int
	TokenBytes(id int) []byte
	IsSpecial(id int) bool
	MarkerID(marker string) (id int, found bool)
	EncodeBare(text string) ([]int, error)
	Decode(ids []int) string
}

// A Vocabulary makes masks over a tokenizer's tokens. It is safe for concurrent use.
type Vocabulary struct{}

// NewVocabulary indexes the tokens.
func NewVocabulary(t Tokenizer, endTokens []int) *Vocabulary { return &Vocabulary{} }

// NewMask returns a mask for one generation, whose output is a new text.
func (v *Vocabulary) NewMask(g *Grammar) (*Mask, error) { return nil, errors.ErrUnsupported }

// NewMaskAfter is NewMask for output that continues a raw prompt, as with chat.DecoderOptions.After.
func (v *Vocabulary) NewMaskAfter(g *Grammar, prompt []int) (*Mask, error) {
	return nil, errors.ErrUnsupported
}

// A Mask follows one generation.
type Mask struct{}

func (m *Mask) Apply(bias []float32) error { return nil }
func (m *Mask) Accept(token int) bool      { return false }
func (m *Mask) Rewind(count int)           {}
func (m *Mask) Allowed() ([]uint64, error) { return nil, nil }
func (m *Mask) Loose() bool                { return false }
func (m *Mask) Expected(most int) []int    { return nil }
