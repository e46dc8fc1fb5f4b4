package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

// A Prompt is a prompt that has been tokenized and checked against the context length. Use one to generate
// several answers without repeating that work, or to see the tokens first. It is safe for concurrent use.
//
// [Engine.ChatPrompt], [Engine.TextPrompt] and [Engine.TokenPrompt] create one.
type Prompt struct {
	engine *Engine
	tokens []int
	images []speculative.Image
	// newReader reads an answer that has no constraint. It returns nil for an engine without a tokenizer.
	newReader func() tokenReader
	// conversation is nil for a raw prompt.
	conversation *conversation
	prediction   *prediction
}

// Tokens returns the prompt's token ids, which the caller must not change. An image appears as a run of
// placeholder tokens.
func (p *Prompt) Tokens() []int { return slices.Clip(p.tokens) }

// ChatPrompt returns the prompt that [Engine.Chat] would run for these messages.
func (e *Engine) ChatPrompt(ctx context.Context, messages []chat.Message, opts chat.TemplateOptions) (*Prompt, error) {
	template, err := e.Template()
	if err != nil {
		return nil, err
	}
	tokens, images, err := e.encodeChat(ctx, messages, opts, e.mostTokens(), e.info.MaxContext)
	if err != nil {
		return nil, err
	} else if len(tokens) == 0 {
		return nil, invalid(errors.New("the prompt is empty, since the chat template printed nothing for these messages"))
	}
	// Grammars and parsers read the tools and past calls later, so copy them in case the caller changes them.
	messages, opts.Tools = slices.Clone(messages), slices.Clone(opts.Tools)
	later := images
	for i := range messages {
		messages[i].Parts, later = withFilesOf(later, messages[i].Parts)
		messages[i].ToolCalls = slices.Clone(messages[i].ToolCalls)
	}
	for i, tool := range opts.Tools {
		opts.Tools[i].Parameters, opts.Tools[i].Strict = slices.Clone(tool.Parameters), new(tool.Strict != nil && *tool.Strict)
	}
	prompt, err := e.newPrompt(tokens, func() tokenReader { return template.NewParser(tokens, messages, opts) })
	if err == nil {
		prompt.images, prompt.conversation = images, &conversation{template: template, messages: messages, opts: opts}
	}
	return prompt, err
}

// EncodeChat returns the token ids of a conversation, including those of its images. Unlike
// [Engine.ChatPrompt], it accepts a conversation that is longer than the context, so use it to count tokens.
//
// maxTokens limits the work, unless it is 0. EncodeChat fails with [speculative.ErrContextLength] once the text
// alone or the images alone take more tokens than that.
func (e *Engine) EncodeChat(ctx context.Context, messages []chat.Message, opts chat.TemplateOptions, maxTokens int) ([]int, error) {
	tokens, _, err := e.encodeChat(ctx, messages, opts, maxTokens, min(cmp.Or(maxTokens, math.MaxInt), math.MaxInt-1)+1)
	return tokens, err
}

func (e *Engine) encodeChat(ctx context.Context, messages []chat.Message, opts chat.TemplateOptions, maxText, imageContext int) ([]int, []speculative.Image, error) {
	template, err := e.Template()
	if err != nil {
		return nil, nil, err
	}
	images, err := e.measureImages(messages, imageContext)
	if err != nil {
		return nil, nil, err
	}
	tokens, err := template.EncodeContext(ctx, messages, opts, maxText)
	if err != nil {
		return nil, nil, e.encodingError(ctx, err)
	}
	tokens, err = e.placeImages(tokens, images)
	return tokens, images, err
}

// TextPrompt returns a prompt of raw text, tokenized as opts says. With zero options, it is the prompt that
// [Engine.Generate] would run. A text with more tokens than opts.MaxTokens fails with
// [speculative.ErrContextLength].
func (e *Engine) TextPrompt(ctx context.Context, text string, opts chat.EncodeOptions) (*Prompt, error) {
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return nil, err
	}
	if opts.MaxTokens <= 0 || opts.MaxTokens > e.mostTokens() {
		opts.MaxTokens = e.mostTokens()
	}
	tokens, err := tokenizer.EncodeContext(ctx, text, opts)
	if err != nil {
		return nil, e.encodingError(ctx, err)
	}
	return e.TokenPrompt(tokens)
}

// TokenPrompt returns the prompt that [Engine.GenerateTokens] would run. It copies the tokens.
func (e *Engine) TokenPrompt(tokens []int) (*Prompt, error) {
	if e.scheduler == nil {
		return nil, errZeroEngine
	}
	tokens = slices.Clone(tokens)
	if e.tokenizer == nil {
		return e.newPrompt(tokens, func() tokenReader { return nil })
	}
	afterPrompt := e.tokenizer.NewDecoder(chat.DecoderOptions{After: tokens})
	return e.newPrompt(tokens, func() tokenReader { return plainText{new(*afterPrompt)} })
}

func (e *Engine) newPrompt(tokens []int, newReader func() tokenReader) (*Prompt, error) {
	if err := e.scheduler.decoder.Check(speculative.Request{Prompt: tokens}); err != nil {
		return nil, err
	}
	return &Prompt{engine: e, tokens: tokens, newReader: newReader, prediction: new(prediction)}, nil
}

// mostTokens is the length at which tokenizing gives up. It exceeds the context, so that the error for a prompt
// that is a little too long can give its length.
func (e *Engine) mostTokens() int { return 2 * min(e.info.MaxContext, math.MaxInt/2) }

func (e *Engine) encodingError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, chat.ErrTooLong):
		return fault.Errorf(speculative.ErrContextLength, "%w; the context is %d tokens", err, e.info.MaxContext)
	}
	return invalid(err)
}
