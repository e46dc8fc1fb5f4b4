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

// ErrNoTemplate reports a checkpoint without a chat template, as most base models are.
var ErrNoTemplate = files.ErrNoTemplate

// TemplateOptions adjust one rendering. The zero value gives the template's defaults.
type TemplateOptions struct {
	// Tools are the functions that the model may call.
	Tools []Tool
	// ToolChoice says which calls the answer may have.
	ToolChoice ToolChoice
	// ResponseFormat, if set, asks for JSON in a prompt that has a place for that, as only Kimi K3's has.
	// It enforces nothing, which takes a grammar.
	ResponseFormat *ResponseFormat
	// Thinking turns reasoning on or off, by whichever switch the template has.
	Thinking *bool
	// ReasoningEffort is "none", which turns reasoning off, or one of "minimal", "low", "medium", "high",
	// "xhigh" and "max", which turn it on. It is a wish: a template without a switch reasons as it always
	// does, and Thinking outranks it. A template that reads reasoning_effort is given the nearest
	// word that it takes.
	ReasoningEffort string
	// KeepReasoning keeps the reasoning of earlier turns in the prompt, if the template has a switch for that.
	KeepReasoning bool
	// ContinueFinalMessage leaves the last message open, so that the answer is the rest of it: of its
	// reasoning if it has only that, and otherwise of its content. It implies NoGenerationPrompt. The
	// message cannot have tool calls, and content that has begun cannot have a grammar.
	ContinueFinalMessage bool
	// NoGenerationPrompt ends the prompt after the last message, without opening the assistant's turn.
	NoGenerationPrompt bool
	// AddSpecialTokens adds the tokens that [Tokenizer.Encode] puts around a text, such as BOS.
	// Most templates write those themselves.
	AddSpecialTokens bool
	// Variables are passed to the template, such as preserve_thinking. The template sees each as
	// encoding/json writes it. Markers in them are plain text. The names messages, tools and
	// tools_ts_str are reserved. Either of thinking and enable_thinking sets the template's switch.
	Variables map[string]any
}

// A ResponseFormat describes an answer in JSON.
type ResponseFormat struct {
	// Schema is a JSON Schema, or empty for any object.
	Schema json.RawMessage
}

// A Template turns a conversation into a prompt. It is safe for concurrent use.
type Template struct {
	tokenizer *Tokenizer
	inner     template.Template
}

// LoadTemplate reads the chat template from a checkpoint's folder: chat_template.jinja, else the
// chat_template of tokenizer_config.json, else chat_template.json. Kimi K3 has none, and gets its
// format built in. For any other model without one, the error wraps [ErrNoTemplate].
func LoadTemplate(dir string, t *Tokenizer) (*Template, error) {
	return loadTemplate(template.Load, dir, t)
}

// LoadTemplateFile reads a chat template from a file that holds only its Jinja source.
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

// Encode returns the prompt that asks for the assistant's next turn, as transformers'
// apply_chat_template does with add_generation_prompt. A conversation that the template refuses
// gives an error with the template's message. Tools, calls and results that the template has no place
// for are written into the messages as text, and so are later system messages. The error wraps [errors.ErrUnsupported]
// if the template has calls of an unknown format and tools may be called, if it cannot honor opts.Thinking, or if it
// leaves out an image.
//
// It wraps [ErrTooLong] if the messages, tools and variables have more than 262,144 JSON values,
// if what the template prints of them as JSON or TypeScript comes to more than 16 MiB, or if the
// template passes one of its own limits on time and memory, which docs/text.md lists.
func (t *Template) Encode(messages []Message, opts TemplateOptions) ([]int, error) {
	return t.EncodeContext(context.Background(), messages, opts, 0)
}

// EncodeContext is [Template.Encode] for a conversation that may be very long. It stops when ctx
// ends. Unless maxTokens is 0, it gives [ErrTooLong] as soon as the prompt is known to have more.
func (t *Template) EncodeContext(ctx context.Context, messages []Message, opts TemplateOptions, maxTokens int) ([]int, error) {
	if t == nil {
		t = new(Template) // which gives the error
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

// tools leaves out those that may not be called, if their calls could not be banned.
func (t *Template) tools(opts TemplateOptions) []message.Tool {
	if opts.ToolChoice.Mode == ToolsNone && !t.inner.TakesTools() {
		return nil
	}
	return convert(opts.Tools, Tool.internal)
}
