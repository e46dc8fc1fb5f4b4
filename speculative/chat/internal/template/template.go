// Package template turns a conversation into a prompt with a checkpoint's chat template. It also learns from the
// template how the model writes its answers. Package chat exports it.
package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/files"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// Options adjust one rendering. chat.TemplateOptions documents the fields.
type Options struct {
	Tools      []message.Tool
	ToolChoice message.ToolChoice
	Thinking   *bool
	Variables  map[string]any

	ReasoningEffort                                                           string
	KeepReasoning, ContinueFinalMessage, NoGenerationPrompt, AddSpecialTokens bool

	// These are the ResponseFormat: whether there is one, and its schema.
	RespondInJSON  bool
	ResponseSchema json.RawMessage
}

// A Template turns a conversation into a prompt. It is safe for concurrent use.
type Template struct {
	// encode takes a conversation that has been checked. For a format that is built in, only it and dialect are set.
	encode   func(ctx context.Context, messages []message.Message, opts Options, maxTokens int) ([]int, error)
	program  *pyjinja.Template
	seal     *tokenizer.Seal
	defaults map[string]any
	dialect  dialect
	// imageMarker is a marker that the template prints once for each image, or empty if it has none.
	imageMarker string
	// toolsFault is not nil if what the template does with tools or calls is not supported.
	toolsFault error
}

// Load reads the template of a checkpoint's folder, as chat.LoadTemplate describes.
func Load(dir string, t *tokenizer.Tokenizer) (*Template, error) {
	source, path, err := files.ReadTemplate(dir)
	if errors.Is(err, files.ErrNoTemplate) && isK3(t) {
		return newK3Template(t)
	} else if err != nil {
		return nil, err
	}
	return compile(source, path, t)
}

// LoadFile reads a template from a file of its own.
func LoadFile(path string, t *tokenizer.Tokenizer) (*Template, error) {
	source, err := files.ReadText(path)
	if err != nil {
		return nil, err
	}
	return compile(source, path, t)
}

func compile(source, path string, t *tokenizer.Tokenizer) (*Template, error) {
	template, err := newTemplate(source, t)
	if err != nil {
		return nil, fault.In(err, "%s", path)
	}
	return template, nil
}

func newTemplate(source string, tokens *tokenizer.Tokenizer) (*Template, error) {
	t := &Template{
		seal:     tokens.NewSeal(),
		defaults: map[string]any{"add_generation_prompt": true, "tools": nil, "documents": nil},
	}
	for name, token := range tokens.NamedTokens() {
		t.defaults[name] = pyjinja.Literal(token)
	}
	var err error
	if t.program, err = pyjinja.Compile(source, t.seal.Apply); err != nil {
		return nil, t.withoutSeals(err)
	}
	// A template that is meant only for conversations with tools may fail unless it gets a list, even an empty one.
	fails := func(tools any) bool {
		_, err := t.run(context.Background(), map[string]any{"messages": []templateMessage{probeQuestion}, "tools": tools})
		return err != nil
	}
	if none := []templateTool{}; fails(nil) && !fails(none) {
		t.defaults["tools"] = none
	}
	// A marker that the template assembles from a message would silently stay text. Look for one by rendering a
	// conversation that has no markers. It is no error if the template refuses this conversation.
	plain := []templateMessage{probeQuestion, {Role: "assistant", Content: "b"}, probeQuestion}
	if rendered, err := t.run(context.Background(), map[string]any{"messages": plain}); err == nil {
		if marker := t.seal.FirstUnsealed(rendered); marker != "" {
			return nil, fault.Unsupported("a template that assembles the marker %s from pieces", marker)
		}
	}
	t.dialect = learnDialect(source, func(variables map[string]any) string {
		rendered, err := t.run(context.Background(), variables)
		if err != nil {
			return ""
		}
		return t.seal.Strip(rendered)
	})
	t.dialect.learnSections(tokens)
	t.encode = t.encodeRendered
	t.imageMarker, t.toolsFault = t.findImageMarker(), t.findToolsFault()
	return t, nil
}

// Answers returns how the template's model writes its answers.
func (t *Template) Answers(hasTools bool) parser.Syntax {
	syntax := t.dialect.answers
	if hasTools && t.dialect.lacksFormat() {
		syntax.Calls = parser.FallbackFormat()
	}
	return syntax
}

// TakesTools is false for a template that has calls of an unknown format.
func (t *Template) TakesTools() bool { return t.Answers(true).Calls != nil }

// Encode returns the prompt for a conversation. A maxTokens of 0 sets no limit.
func (t *Template) Encode(ctx context.Context, messages []message.Message, opts Options, maxTokens int) ([]int, error) {
	if t.encode == nil {
		return nil, errors.New("the template did not come from LoadTemplate")
	}
	err := cmp.Or(checkMessages(messages), t.checkTakesImages(messages), t.CheckTools(opts.Tools, opts.ToolChoice))
	if err != nil {
		return nil, err
	}
	return t.encode(ctx, messages, opts, maxTokens)
}

func (t *Template) encodeRendered(ctx context.Context, messages []message.Message, opts Options, maxTokens int) ([]int, error) {
	render := t.render
	if opts.ContinueFinalMessage {
		render = t.renderOpen
	}
	rendered, err := render(ctx, messages, opts)
	if err == nil {
		err = t.checkRolesPrinted(ctx, messages)
	}
	if err != nil {
		return nil, err
	}
	if err := tokenizer.CheckUTF8(rendered); err != nil {
		return nil, fmt.Errorf("the rendered template %w", err)
	}
	if err := t.checkImagesPrinted(messages, rendered); err != nil {
		return nil, err
	}
	return t.seal.Encode(ctx, rendered, !opts.AddSpecialTokens, maxTokens)
}

// render returns the text of a prompt, with the template's own markers sealed.
func (t *Template) render(ctx context.Context, messages []message.Message, opts Options) (_ string, err error) {
	if messages, opts.Tools, err = t.fillIn(t.reshape(messages, opts.ContinueFinalMessage), opts); err != nil {
		return "", err
	}
	variables, err := t.dialect.variables(messages, opts)
	if err != nil {
		return "", err
	}
	rendered, err := t.run(ctx, variables)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil && !errors.Is(err, pyjinja.ErrTooLong):
		return "", fmt.Errorf("the chat template failed: %w", t.withoutSeals(err))
	case t.dialect.isHarmony:
		rendered = t.unwrapHarmony(rendered)
	}
	return rendered, err
}

// run returns the template's text, with its own markers sealed.
func (t *Template) run(ctx context.Context, variables map[string]any) (string, error) {
	all := maps.Clone(t.defaults)
	maps.Copy(all, variables)
	return t.program.Render(ctx, all)
}

// withoutSeals removes the seal's secret tags from an error, which may quote the template's text.
func (t *Template) withoutSeals(err error) error {
	if text := t.seal.Strip(err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}
