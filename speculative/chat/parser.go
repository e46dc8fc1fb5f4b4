package chat

import (
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
)

// Output is what a token adds to the assistant's answer. Every string is valid UTF-8.
type Output struct {
	Reasoning, Content string
	ToolCalls          []ToolCallDelta
}

// A ToolCallDelta begins or continues a tool call.
type ToolCallDelta struct {
	// Index counts the calls of this answer from zero.
	Index int
	// ID and Name are set in a call's first delta, and in no other.
	ID, Name string
	// Arguments is the next piece. The pieces join to what the model wrote, so a malformed or
	// cut-off call has arguments that are not valid JSON.
	Arguments string
}

// A Parser divides the tokens of one answer into reasoning, content and tool calls. What it returns
// joins to the same answer however the text between markers is cut into tokens. It is not safe for
// concurrent use.
//
// A marker counts only where the format allows it, and is text elsewhere. One that the tokenizer
// has as a token counts only as that token.
type Parser struct{ inner parser.Parser }

// NewParser starts the answer to prompt, which [Template.Encode] made of messages and opts. The
// template decides the format. Calls are looked for only if opts has tools that may be called:
// otherwise they stay in the text, markers included. An answer that is held to a [Constraint] needs
// that one's parser.
//
// The parser reads prompt, the tools and the messages' calls when it meets a call, so they must not
// change while it is in use.
func (t *Template) NewParser(prompt []int, messages []Message, opts TemplateOptions) *Parser {
	return t.newParser(t.newRequest(prompt, messages, opts))
}

func (t *Template) newRequest(prompt []int, messages []Message, opts TemplateOptions) parser.Request {
	history := func() []message.Message { return convert(messages, Message.internal) }
	request := parser.Request{Prompt: prompt, Tools: t.tools(opts), Choice: opts.ToolChoice.internal(), History: history}
	if opts.ContinueFinalMessage && len(messages) > 0 {
		request.Continues = messages[len(messages)-1].internal().Continuation()
	}
	return request
}

func (t *Template) newParser(request parser.Request) *Parser {
	p := new(Parser)
	p.inner.Start(&t.tokenizer.inner, t.inner.Answers(len(request.Tools) > 0), request)
	return p
}

// Next takes one token, which is not an end token, and returns what it settles. It holds back an
// incomplete character, a possible marker or call, white space that may be layout, and a call
// within reasoning with all that follows it.
func (p *Parser) Next(id int) Output { return output(p.inner.Next(id)) }

// Flush ends an answer that the model ended, and returns what was held back. If the reasoning is
// still open, its last calls are real.
func (p *Parser) Flush() Output { return output(p.inner.Flush(false)) }

// FlushTruncated is [Parser.Flush] for an answer that was cut off, as by a token limit. Calls within
// open reasoning are real only if they are complete and nothing follows them, since the model may
// have gone on to reject them.
func (p *Parser) FlushTruncated() Output { return output(p.inner.Flush(true)) }

// ReasoningTokens returns how many tokens, from the first on, were reasoning or the markers around it.
// It lags as the text does, and is final once there is content or a call.
func (p *Parser) ReasoningTokens() int { return p.inner.ReasoningTokens() }

func output(out parser.Output) Output {
	return Output{out.Reasoning, out.Content, convert(out.ToolCalls, func(d parser.ToolCallDelta) ToolCallDelta { return ToolCallDelta(d) })}
}
