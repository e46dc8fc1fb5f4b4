package openai

import (
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A completionFormatter formats one choice of a completion.
type completionFormatter struct {
	index                int
	prompt               *rawPrompt
	logprobs, promptOnly bool
	speller              speller

	started bool
	output  cursor
}

func (f *completionFormatter) format(delta engine.Delta) any {
	text := serving.JoinedText{"", delta.Text}
	var scored []speculative.Token
	var offsets []int
	if !f.started {
		f.started, text[0], scored = true, f.prompt.echo, f.prompt.scored
		if f.logprobs {
			offsets = f.startCursor()
		}
	}
	var logprobs, reason any
	if f.logprobs {
		for _, token := range delta.Tokens {
			offsets = append(offsets, f.output.pass(token.ID))
		}
		logprobs = f.speller.completionLogprobs(scored, delta.Tokens, offsets)
	}
	if delta.Summary != nil && f.promptOnly {
		reason = speculative.FinishLength
	} else if delta.Summary != nil {
		reason = delta.Summary.FinishReason
	}
	return members{{"index", f.index}, {"text", text}, {"logprobs", logprobs}, {"finish_reason", reason}}
}

// startCursor sets the output's cursor after the echo, and returns the offsets of the echo's tokens.
func (f *completionFormatter) startCursor() (offsets []int) {
	p := f.prompt
	var echoed cursor
	var added []int
	if tokenizer := f.speller.tokenizer; tokenizer != nil {
		f.output = cursor{new(*p.continuation), utf8.RuneCountInString(p.echo)}
		echoed.decoder = tokenizer.NewDecoder(chat.DecoderOptions{Special: true})
		// The tokens that the tokenizer puts before a text, such as BOS, are not in the echo.
		if p.hasAdded {
			added, _ = tokenizer.Encode("")
		}
	}
	offsets = slices.Grow(offsets, len(p.scored))
	for i, token := range p.scored {
		offsets = append(offsets, min(echoed.offset, f.output.offset))
		if i >= len(added) || token.ID != added[i] {
			echoed.pass(token.ID)
		}
	}
	return offsets
}

// A cursor counts the characters of a text as its tokens go by. Without a decoder it stays put.
type cursor struct {
	decoder *chat.Decoder
	offset  int
}

// pass returns the offset of the character in which the token begins.
func (c *cursor) pass(id int) int {
	start := c.offset
	if c.decoder != nil {
		c.offset += utf8.RuneCountInString(c.decoder.Next(id))
	}
	return start
}
