package chat

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// ErrNoTemplate reports a checkpoint without a chat template, as most base models are.
var ErrNoTemplate = errors.New("the checkpoint has no chat template")

// TemplateOptions adjust one rendering. The zero value gives the template's defaults.
type TemplateOptions struct {
	// Tools are the functions that the model may call.
	Tools []Tool
	// Thinking turns reasoning on or off, by whichever switch the template has.
	Thinking *bool
	// Variables are passed to the template, such as preserve_thinking. The template sees each as
	// encoding/json writes it. Markers in them are plain text. The names messages, tools and
	// tools_ts_str are reserved. Either of thinking and enable_thinking sets the template's switch.
	Variables map[string]any
}

// A Template turns a conversation into a prompt. It is safe for concurrent use.
type Template struct {
	tokenizer *Tokenizer
	program   *pyjinja.Template
	seal      *markerSeal
	defaults  map[string]any
	dialect   dialect
}

// LoadTemplate reads the chat template from a checkpoint's folder: chat_template.jinja, else the
// chat_template of tokenizer_config.json, else chat_template.json. The error wraps
// [ErrNoTemplate] when there is none.
func LoadTemplate(dir string, t *Tokenizer) (*Template, error) {
	if t == nil {
		return nil, errors.New("chat: a template needs a tokenizer")
	}
	source, path, err := readTemplate(dir)
	if err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	template, err := newTemplate(source, t)
	if err != nil {
		return nil, fmt.Errorf("chat: %s: %w", path, err)
	}
	return template, nil
}

func newTemplate(source string, tokenizer *Tokenizer) (*Template, error) {
	t := &Template{
		tokenizer: tokenizer,
		seal:      newMarkerSeal(tokenizer.markers),
		defaults:  map[string]any{"add_generation_prompt": true, "tools": nil, "documents": nil},
	}
	for name, token := range tokenizer.named.variables() {
		t.defaults[name] = t.seal.seal(string(token))
	}
	var err error
	if t.program, err = pyjinja.Compile(source, t.seal.seal); err != nil {
		return nil, t.withoutSeals(err)
	}
	// A marker that the template assembles from pieces would silently stay text, so look for one
	// in a conversation that has none of its own. A template may refuse this conversation.
	plain := []templateMessage{probeQuestion, {Role: "assistant", Content: "b"}, probeQuestion}
	if rendered, err := t.run(context.Background(), map[string]any{"messages": plain}); err == nil {
		if marker := t.seal.firstUnsealed(rendered); marker != nil {
			return nil, unsupported("a template that assembles the marker %s from pieces", marker.Content)
		}
	}
	t.dialect = learnDialect(source, func(variables map[string]any) string {
		rendered, err := t.run(context.Background(), variables)
		if err != nil {
			return ""
		}
		return t.seal.strip(rendered)
	})
	return t, nil
}

// Encode returns the prompt that asks for the assistant's next turn, as transformers'
// apply_chat_template does with add_generation_prompt. A conversation that the template refuses
// gives an error with the template's message. The error wraps [errors.ErrUnsupported] if the
// template has no place for the tools, calls or results given, or cannot honor opts.Thinking.
//
// It wraps [ErrTooLong] if the messages, tools and variables have more than 262,144 JSON values,
// or if what the template prints of them as JSON or TypeScript comes to more than 16 MiB.
func (t *Template) Encode(messages []Message, opts TemplateOptions) ([]int, error) {
	return t.EncodeContext(context.Background(), messages, opts, 0)
}

// EncodeContext is [Template.Encode] for a conversation that may be very long. It stops when ctx
// ends. Unless maxTokens is 0, it gives [ErrTooLong] as soon as the prompt is known to have more.
func (t *Template) EncodeContext(ctx context.Context, messages []Message, opts TemplateOptions, maxTokens int) ([]int, error) {
	rendered, err := t.render(ctx, messages, opts)
	if err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	e := t.tokenizer.newEncoder(ctx, &t.tokenizer.plainAdded, maxTokens)
	if err := e.addSegments(t.seal.split(rendered), e.addText); err != nil {
		return nil, fmt.Errorf("chat: %w", err)
	}
	return e.ids, nil
}

// render checks the conversation, and returns its prompt with the template's own markers sealed.
func (t *Template) render(ctx context.Context, messages []Message, opts TemplateOptions) (string, error) {
	if t == nil || t.program == nil {
		return "", errors.New("the template did not come from LoadTemplate")
	}
	variables, err := t.dialect.variables(messages, opts)
	if err != nil {
		return "", err
	}
	rendered, err := t.run(ctx, variables)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, ErrTooLong):
		return "", err
	case err != nil:
		return "", fmt.Errorf("template: %w", t.withoutSeals(err))
	}
	if err := checkUTF8(rendered); err != nil {
		return "", fmt.Errorf("the rendered template %w", err)
	}
	return rendered, nil
}

// run returns the template's text, with its own markers sealed.
func (t *Template) run(ctx context.Context, variables map[string]any) (string, error) {
	all := maps.Clone(t.defaults)
	maps.Copy(all, variables)
	return t.program.Render(ctx, all)
}

// withoutSeals cleans an error that may quote the template's text.
func (t *Template) withoutSeals(err error) error { return errors.New(t.seal.strip(err.Error())) }
