package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

// ErrNoTokenizer reports text given to an engine that can take only token ids.
var ErrNoTokenizer = errors.New("the model has no tokenizer.json or tiktoken.model, so it takes only token ids")

// A Request holds the settings of one generation. The zero value takes the model's [Defaults].
type Request struct {
	// Sampling, if set, replaces the default as a whole, so without a Temperature it is greedy,
	// and without a Seed it repeats. The default gets a random seed.
	Sampling *speculative.Sampling
	// MaxTokens limits the output. With 0 and no default, only the context does.
	MaxTokens int
	// Stop ends the output before the first of these strings in [Delta.Text]: up to 64, of up to 1,024 bytes.
	Stop []string
	// IgnoreEnd goes on past the model's end tokens.
	IgnoreEnd bool
	// These are as in [speculative.Request]. The mask is called on the engine's goroutine, until the loop ends.
	Logprobs, PromptLogprobs bool
	TopLogprobs              int
	Mask                     speculative.Mask
	CacheKey                 string
	NoDraft                  bool
	// Template gives Chat its tools, and adjusts how it renders its messages.
	Template chat.TemplateOptions
	// Queued, if set, is called by the loop once the request is queued. Any refusal comes instead of that.
	Queued func()
}

// A Delta is the output of one round.
type Delta struct {
	// Text is valid UTF-8. It lags Tokens while a character or a stop string is
	// incomplete, and leaves out special tokens and the end token.
	Text string
	// Chat takes reasoning and tool calls out of the text.
	Reasoning string
	ToolCalls []chat.ToolCallDelta
	Tokens    []speculative.Token
	// PromptLogprobs is [speculative.Generation.PromptLogprobs], in the first delta.
	PromptLogprobs []speculative.Token
	// Summary is set on the last delta of a generation that did not fail.
	Summary *Summary
}

// A Summary describes a finished generation.
type Summary struct {
	Prompt       []int
	FinishReason speculative.FinishReason
	Stats        speculative.Stats
}

// Chat streams the assistant's next turn. Special markers in the messages are plain text.
//
// The request is submitted when the loop starts, and leaving the loop ends it. An error is the
// last thing yielded. One that is the request's own fault wraps [speculative.ErrInvalid] or
// [speculative.ErrContextLength].
func (e *Engine) Chat(ctx context.Context, messages []chat.Message, req Request) iter.Seq2[Delta, error] {
	size := 0
	for _, message := range messages {
		size += len(message.Role) + len(message.Content)
	}
	template, err := e.Template()
	if err := cmp.Or(e.checkText(size), err); err != nil {
		return failed(err)
	}
	prompt, err := template.Encode(messages, req.Template)
	if err != nil {
		return failed(invalid(err))
	}
	return e.stream(ctx, prompt, func() tokenReader { return template.NewParser(prompt, messages, req.Template) }, req)
}

// Generate streams the continuation of a raw prompt, as [Engine.Chat] does.
// Special markers in the prompt are tokens.
func (e *Engine) Generate(ctx context.Context, prompt string, req Request) iter.Seq2[Delta, error] {
	if err := e.checkText(len(prompt)); err != nil {
		return failed(err)
	}
	ids, err := e.tokenizer.Encode(prompt)
	if err != nil {
		return failed(invalid(err))
	}
	return e.GenerateTokens(ctx, ids, req)
}

// GenerateTokens is [Engine.Generate] for token ids. Without a tokenizer its deltas have no text.
func (e *Engine) GenerateTokens(ctx context.Context, prompt []int, req Request) iter.Seq2[Delta, error] {
	if e.scheduler == nil {
		return failed(errZeroEngine)
	}
	prompt = slices.Clone(prompt)
	return e.stream(ctx, prompt, func() tokenReader {
		if e.tokenizer == nil {
			return nil
		}
		return plainText{e.tokenizer.NewDecoder(chat.DecoderOptions{After: prompt})}
	}, req)
}

// checkText refuses, without encoding it, text that is too long for any tokens to spell.
func (e *Engine) checkText(bytes int) error {
	_, err := e.Tokenizer()
	if err == nil && bytes/max(e.longestToken, 1) > e.info.MaxContext {
		return fmt.Errorf("%w: a prompt of %d bytes cannot fit a context of %d tokens", speculative.ErrContextLength, bytes, e.info.MaxContext)
	}
	return err
}

func longestToken(tokenizer *chat.Tokenizer) (bytes int) {
	for id := 0; tokenizer != nil && id < tokenizer.Vocabulary(); id++ {
		bytes = max(bytes, len(tokenizer.TokenBytes(id)))
	}
	return bytes
}

func invalid(err error) error { return fmt.Errorf("%w: %w", speculative.ErrInvalid, err) }

func failed(err error) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) { yield(Delta{}, err) }
}
