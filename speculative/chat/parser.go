package chat

import (
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
)

// Output is what a token adds to the assistant's answer. Every string is valid UTF-8.
type Output struct {
	// Reasoning and Content are the next pieces of those two texts.
	Reasoning, Content string
	// ToolCalls are the calls that begin or continue.
	ToolCalls []ToolCallDelta
}

// A ToolCallDelta begins or continues a tool call.
type ToolCallDelta struct {
	// Index counts the calls of this answer from zero.
	Index int
	// ID and Name are set only in a call's first delta. The ID is new to the conversation, and is the same each
	// time for the same request.
	ID, Name string
	// Arguments is the next piece of the arguments. The pieces join to what the model wrote, so they are not valid
	// JSON if the call was malformed or cut off.
	Arguments string
}

// A Parser divides the tokens of one answer into reasoning, content and tool calls. Its outputs join to the same
// answer however the text is cut into tokens. It is not safe for concurrent use.
//
// A marker counts only where the model's format allows it, and is text elsewhere, such as inside a JSON string. If
// the tokenizer has a token for the marker, only that token counts. Special tokens that are not part of the format
// are kept in arguments, and dropped elsewhere.
//
// The parser drops no text except the white space that lays out reasoning and calls. A damaged call is still
// returned as a call if it has a name, and as content otherwise.
type Parser struct{ inner parser.Parser }

// NewParser returns a parser for the answer to prompt, which [Template.Encode] made from messages and opts. It
// looks for calls only if opts has tools that may be called. Otherwise calls stay in the text, with their markers.
// If the answer follows a [Constraint], use [Constraint.NewParser] instead.
//
// The parser keeps its arguments, which must not change while it is in use.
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

// Next takes one token, which must not be an end token, and returns the output that is now certain. It holds back
// an incomplete character, a possible marker or call, and white space that may be layout. It also holds back a call
// within reasoning, and all that follows it, since the model may only be drafting that call.
func (p *Parser) Next(id int) Output { return output(p.inner.Next(id)) }

// Flush returns what was held back, once the model has ended its answer. If the model never closed its reasoning,
// the last calls in that reasoning are returned as calls.
func (p *Parser) Flush() Output { return output(p.inner.Flush(false)) }

// FlushTruncated is like [Parser.Flush], for an answer that was cut off, as by a token limit. Calls within open
// reasoning are returned as calls only if they are complete and no text follows them, since the model might have
// gone on to reject them.
func (p *Parser) FlushTruncated() Output { return output(p.inner.Flush(true)) }

// ReasoningTokens returns how many tokens at the start of the answer were reasoning or the markers around it. It
// does not count text that is still held back. It is final once there is content or a call.
func (p *Parser) ReasoningTokens() int { return p.inner.ReasoningTokens() }

func output(out parser.Output) Output {
	return Output{out.Reasoning, out.Content, convert(out.ToolCalls, func(d parser.ToolCallDelta) ToolCallDelta { return ToolCallDelta(d) })}
}
