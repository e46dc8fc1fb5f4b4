package tokenizer

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strings"
	"unicode"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// encoder runs the pipeline for one input: chunks, added tokens, normalizer, normalized added
// tokens, pre-tokenizer, merges. Each word goes all the way before the next is cut, so little is
// held besides the ids.
type encoder struct {
	ctx       context.Context
	tokenizer *Tokenizer
	// added is the set of added tokens that the text may produce.
	added     *tokenFinder
	maxTokens int // 0 without a limit

	ids []int
	// started turns true once any of the input has been encoded.
	started       bool
	addNormalized func(text string) error
	work          merger
	// seen says where in ids the tokens of recent words are. Each input has its own, so that
	// the time to encode one tells nothing of another.
	seen map[string][2]int
}

func (t *Tokenizer) newEncoder(ctx context.Context, added *tokenFinder, maxTokens int) *encoder {
	e := &encoder{ctx: ctx, tokenizer: t, added: added, maxTokens: maxTokens, work: merger{ctx: ctx}}
	e.addNormalized = t.preTokenizer.chain(&e.started, e.addWord)
	return e
}

// addSegments adds the tokens among segments, and passes the text between them to addText.
func (e *encoder) addSegments(segments iter.Seq[segment], addText func(string) error) error {
	var previous *addedToken
	for s := range segments {
		if previous != nil && previous.RStrip {
			s.text = strings.TrimLeftFunc(s.text, unicode.IsSpace)
		}
		if s.token != nil && s.token.LStrip {
			s.text = strings.TrimRightFunc(s.text, unicode.IsSpace)
		}
		if s.text != "" {
			if err := addText(s.text); err != nil {
				return err
			}
		}
		if previous = s.token; s.token != nil {
			e.ids, e.started = append(e.ids, s.token.ID), true
		}
		if err := e.check(0); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) addText(text string) error {
	// Text that is too long for even the longest tokens to spell is not worth encoding.
	if err := e.check(len(text) / max(e.tokenizer.longest, 1)); err != nil {
		return err
	}
	for _, chunk := range e.tokenizer.chunks(text) {
		if err := e.addSegments(e.added.raw.split(chunk), e.addUnnormalized); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) addUnnormalized(text string) error {
	return e.addSegments(e.added.normalized.split(e.tokenizer.normalizer.apply(text)), e.addNormalized)
}

func (e *encoder) addWord(word string) error {
	if len(word) >= math.MaxInt32 {
		return fmt.Errorf("%w, since it has a word of %d bytes", pyjinja.ErrTooLong, len(word))
	}
	if at, ok := e.seen[word]; ok {
		e.ids = append(e.ids, e.ids[at[0]:at[1]]...)
		return e.check(0)
	}
	start := len(e.ids)
	e.ids, e.started = e.tokenizer.model.encode(e.ids, word, &e.work), true
	e.remember(word, start)
	return e.check(0)
}

// remember notes the last word, whose tokens begin at start. Long texts repeat most of their words.
func (e *encoder) remember(word string, start int) {
	const fewTokens, longestWord, mostWords = 256, 64, 1 << 13
	switch {
	case start < fewTokens || len(word) > longestWord:
		return
	case e.seen == nil:
		e.seen = map[string][2]int{}
	case len(e.seen) == mostWords:
		clear(e.seen)
	}
	e.seen[word] = [2]int{start, len(e.ids)}
}

// check returns why encoding must stop, given that at least so many more tokens will come.
func (e *encoder) check(more int) error {
	if e.maxTokens > 0 && len(e.ids)+more > e.maxTokens {
		return fmt.Errorf("%w, since it has more than %d tokens", pyjinja.ErrTooLong, e.maxTokens)
	}
	return e.ctx.Err()
}
