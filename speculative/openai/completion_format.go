package openai

import (
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

type completionChoice struct {
	Index        int                 `json:"index"`
	Text         string              `json:"text"`
	Logprobs     *completionLogprobs `json:"logprobs"`
	FinishReason *string             `json:"finish_reason"`
}

// A completionFormatter formats one choice of a completion.
type completionFormatter struct {
	index                      int
	prompt                     prompt
	echo, logprobs, promptOnly bool
	speller                    speller

	started bool
	output  cursor
}

func (f *completionFormatter) format(delta engine.Delta) any {
	c := completionChoice{Index: f.index, Text: delta.Text}
	if f.logprobs {
		c.Logprobs = newCompletionLogprobs()
	}
	if !f.started {
		f.started = true
		f.start(&c, delta.PromptLogprobs)
	}
	for i := 0; f.logprobs && i < len(delta.Tokens); i++ {
		c.Logprobs.add(f.speller, delta.Tokens[i], f.output.pass(delta.Tokens[i].ID))
	}
	if delta.Summary != nil && f.promptOnly {
		c.FinishReason = new(string(speculative.FinishLength))
	} else if delta.Summary != nil {
		c.FinishReason = new(string(delta.Summary.FinishReason))
	}
	return c
}

// start echoes the prompt, if that is asked for, and sets the output's cursor after it.
func (f *completionFormatter) start(c *completionChoice, scored []speculative.Token) {
	tokenizer, p := f.speller.tokenizer, f.prompt
	var echoed cursor
	if tokenizer != nil && f.echo {
		p.text += completeText(tokenizer, p.ids)
		c.Text = p.text + c.Text
		f.output.offset = utf8.RuneCountInString(p.text)
		echoed.decoder = tokenizer.NewDecoder(chat.DecoderOptions{Special: true})
	}
	// The tokens that the tokenizer puts before a text, such as BOS, are not in the echo.
	var added []int
	if tokenizer != nil && f.logprobs {
		if p.ids == nil {
			p.ids, _ = tokenizer.Encode(p.text) // as the engine has done
			added, _ = tokenizer.Encode("")
		}
		f.output.decoder = tokenizer.NewDecoder(chat.DecoderOptions{After: p.ids})
	}
	for i, token := range scored {
		offset := echoed.offset
		if i >= len(added) || token.ID != added[i] {
			echoed.pass(token.ID)
		}
		c.Logprobs.add(f.speller, token, min(offset, f.output.offset))
	}
	if len(scored) > 0 {
		c.Logprobs.Logprobs[0], c.Logprobs.Top[0] = nil, nil
	}
}

// completeText leaves out a character that ids end within, since the output completes it.
func completeText(tokenizer *chat.Tokenizer, ids []int) string {
	var text strings.Builder
	decoder := tokenizer.NewDecoder(chat.DecoderOptions{Special: true})
	for _, id := range ids {
		text.WriteString(decoder.Next(id))
	}
	return text.String()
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
