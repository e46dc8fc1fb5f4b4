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

// A Prompt has been rendered and tokenized, and fits the context. Any number of generations may
// start from it, from any goroutine, without doing that work again.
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

// Tokens returns the prompt's ids, with a placeholder for each token of an image. They are read-only.
func (p *Prompt) Tokens() []int { return slices.Clip(p.tokens) }

// ChatPrompt returns the prompt that [Engine.Chat] would run. It stops when ctx ends.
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
	// Grammars and parsers read the tools and past calls much later, by when the caller may have changed them.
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

// EncodeChat returns the ids that [Engine.ChatPrompt] would give, with every token of each image, even
// if they do not fit the context. Unless maxTokens is 0, it gives up with [speculative.ErrContextLength]
// once the text or the images alone are known to take more.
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

// TextPrompt returns the prompt that [Engine.Generate] would run. It stops when ctx ends.
func (e *Engine) TextPrompt(ctx context.Context, text string) (*Prompt, error) {
	return e.textPrompt(ctx, text, false)
}

// BareTextPrompt is [Engine.TextPrompt] without the tokens that the tokenizer puts around a text, such as BOS.
func (e *Engine) BareTextPrompt(ctx context.Context, text string) (*Prompt, error) {
	return e.textPrompt(ctx, text, true)
}

func (e *Engine) textPrompt(ctx context.Context, text string, bare bool) (*Prompt, error) {
	tokenizer, err := e.Tokenizer()
	if err != nil {
		return nil, err
	}
	tokens, err := tokenizer.EncodeContext(ctx, text, chat.EncodeOptions{Bare: bare, MaxTokens: e.mostTokens()})
	if err != nil {
		return nil, e.encodingError(ctx, err)
	}
	return e.TokenPrompt(tokens)
}

// TokenPrompt returns the prompt that [Engine.GenerateTokens] would run.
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

// mostTokens is where encoding gives up. It is past the context, so that the error for a
// prompt that is a little too long can say how long it is.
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
