package chat

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/eaglet/eaglet/speculative/chat/internal/files"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/template"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// ErrNoTemplate reports a checkpoint without a chat template. Most base models have none.
var ErrNoTemplate = files.ErrNoTemplate

// TemplateOptions adjust how one conversation becomes a prompt. The zero value gives the template's defaults.
type TemplateOptions struct {
	// Tools are the functions that the model may call.
	Tools []Tool
	// ToolChoice says which calls the answer may have.
	ToolChoice ToolChoice
	// ResponseFormat, if set, asks for JSON in the prompt. Only Kimi K3's prompt has a place for that, and other
	// models ignore it. It enforces nothing, so set a grammar too.
	ResponseFormat *ResponseFormat
	// Thinking turns reasoning on or off, through the template's variable thinking or enable_thinking. If the
	// template has no such switch, it is an error to ask for what the model does not do.
	//
	// A template without a switch is taken to reason always if it mentions <think> or </think>, and its prompt does
	// not close the reasoning. That is wrong for one revision of Qwen3-Instruct-2507, so leave Thinking nil for
	// that model.
	Thinking *bool
	// ReasoningEffort is "none", which turns reasoning off, or one of "minimal", "low", "medium", "high", "xhigh"
	// and "max", which turn it on. It is only a hint, since clients send it to every model. A model without a
	// switch reasons as it always does, and Thinking and Variables take precedence.
	//
	// A model that lacks the given level gets the next higher one that it has, or else its highest. gpt-oss has
	// low, medium (its default) and high, and always reasons. Kimi K3 has low, high and max (its default).
	ReasoningEffort string
	// KeepReasoning keeps the reasoning of earlier turns in the prompt, if the template has a switch for that, such
	// as preserve_thinking. Kimi K2.6 has one, and K2.5 does not. Without it, both keep only the reasoning since
	// the last answer that had no calls.
	KeepReasoning bool
	// ContinueFinalMessage leaves the last message open, so that the model writes the rest of it. The model
	// continues the reasoning if the message has only that, and the content otherwise. The answer holds only the
	// new text. Models continue best from a message that does not end in white space.
	//
	// It implies NoGenerationPrompt. It is an error if the message has tool calls, if the template changes or drops
	// it, or if it has content and the request has a grammar.
	ContinueFinalMessage bool
	// NoGenerationPrompt ends the prompt after the last message, without opening the assistant's turn.
	NoGenerationPrompt bool
	// AddSpecialTokens adds the tokens that [Tokenizer.Encode] puts around a text, such as BOS.
	// Most templates write those themselves.
	AddSpecialTokens bool
	// Variables are passed to the template, which sees each as encoding/json writes it. Markers in them are plain
	// text. The names messages, tools and tools_ts_str are reserved. Either of thinking and enable_thinking acts as
	// Thinking does, and must agree with it. For Kimi K3, thinking_effort sets the level of effort, and null leaves
	// it out of the prompt.
	Variables map[string]any
}

// A ResponseFormat tells the model to answer in JSON.
type ResponseFormat struct {
	// Schema is a JSON Schema, or empty for any object.
	Schema json.RawMessage
}

// A Template turns a conversation into a prompt. It is safe for concurrent use.
type Template struct {
	tokenizer *Tokenizer
	inner     template.Template
}

// LoadTemplate reads the chat template from a checkpoint's folder. It takes the first that exists of
// chat_template.jinja, the chat_template in tokenizer_config.json, and chat_template.json. From a list of templates
// it takes the one named "default". Kimi K3 has no template, so its format is built in. For any other model without
// one, the error wraps [ErrNoTemplate].
//
// A template gives the same text as jinja2 does in transformers, or an error that names its line. The statements
// if, for, break, continue, set, macro, call, filter and generation are supported. Other statements and recursive
// loops are refused at load. So is a template that builds a marker from parts of a message other than its role.
// Filters and methods that chat templates do not use, such as wordwrap and groupby, give [errors.ErrUnsupported]
// when they are reached, as does arithmetic past 64 bits.
//
// A template is a program, and the limits of [ErrTooLong] do not make a hostile one safe. Never take one from a
// request.
func LoadTemplate(dir string, t *Tokenizer) (*Template, error) {
	return loadTemplate(template.Load, dir, t)
}

// LoadTemplateFile is like [LoadTemplate], but reads a file that holds only the Jinja source.
func LoadTemplateFile(path string, t *Tokenizer) (*Template, error) {
	return loadTemplate(template.LoadFile, path, t)
}

func loadTemplate(load func(string, *tokenizer.Tokenizer) (*template.Template, error), path string, t *Tokenizer) (*Template, error) {
	if t == nil {
		return nil, errors.New("a template needs a tokenizer")
	}
	inner, err := load(path, &t.inner)
	if err != nil {
		return nil, err
	}
	return &Template{t, *inner}, nil
}

// Encode returns the prompt that asks for the assistant's next turn, as transformers' apply_chat_template does with
// add_generation_prompt. If the template has no place for tools, calls or their results, Encode writes them into
// the messages as text.
//
// If the template refuses the conversation, the error has the template's message. The error wraps
// [errors.ErrUnsupported] if tools may be called and the template's format for calls is unknown, if the template
// cannot honor opts.Thinking, or if it leaves out an image. It wraps [ErrTooLong] for a conversation past those
// limits.
func (t *Template) Encode(messages []Message, opts TemplateOptions) ([]int, error) {
	return t.EncodeContext(context.Background(), messages, opts, 0)
}

// EncodeContext is like [Template.Encode], but stops when ctx ends. If maxTokens is not 0, it stops with
// [ErrTooLong] as soon as the prompt is known to have more tokens. Use it for conversations that others send.
func (t *Template) EncodeContext(ctx context.Context, messages []Message, opts TemplateOptions, maxTokens int) ([]int, error) {
	if t == nil {
		t = new(Template) // the zero value reports the error
	}
	options := template.Options{
		Tools: t.tools(opts), ToolChoice: opts.ToolChoice.internal(), Variables: opts.Variables,
		Thinking: opts.Thinking, ReasoningEffort: opts.ReasoningEffort, KeepReasoning: opts.KeepReasoning,
		ContinueFinalMessage: opts.ContinueFinalMessage, NoGenerationPrompt: opts.NoGenerationPrompt, AddSpecialTokens: opts.AddSpecialTokens,
	}
	if format := opts.ResponseFormat; format != nil {
		options.RespondInJSON, options.ResponseSchema = true, format.Schema
	}
	ids, err := t.inner.Encode(ctx, convert(messages, Message.internal), options, maxTokens)
	if err != nil {
		return nil, err
	}
	return ids, nil
}

// tools returns the tools for the prompt. It leaves out banned tools if the format of calls is unknown, since no
// grammar could then enforce the ban.
func (t *Template) tools(opts TemplateOptions) []message.Tool {
	if opts.ToolChoice.Mode == ToolsNone && !t.inner.TakesTools() {
		return nil
	}
	return convert(opts.Tools, Tool.internal)
}
