package engine

import (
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
	// Sampling, if set, replaces the default as a whole. The default gets a random seed.
	Sampling *speculative.Sampling
	// MaxTokens limits the output. With 0 and no default, only the context does.
	MaxTokens int
	// Stop ends the output before the first of these strings: up to 64, of up to 1,024 bytes.
	Stop []string
	// IgnoreEnd goes on past the model's end tokens.
	IgnoreEnd bool
	// Logprobs, TopLogprobs and NoDraft are as in [speculative.Request].
	Logprobs    bool
	TopLogprobs int
	NoDraft     bool
	// Template adjusts how Chat renders its messages.
	Template chat.TemplateOptions
}

// A Delta is the output of one round.
type Delta struct {
	// Text is valid UTF-8. It lags Tokens while a character or a stop string is
	// incomplete, and leaves out special tokens and the end token.
	Text   string
	Tokens []speculative.Token
	// Summary is set on the last delta of a generation that did not fail.
	Summary *Summary
}

// A Summary describes a finished generation.
type Summary struct {
	Prompt       []int
	FinishReason speculative.FinishReason
	Stats        speculative.Stats
}

// Chat streams the assistant's next turn. Special markers in the messages are
// plain text. An error is the last thing yielded, and leaving the loop ends the request.
func (e *Engine) Chat(ctx context.Context, messages []chat.Message, req Request) iter.Seq2[Delta, error] {
	size := 0
	for _, message := range messages {
		size += len(message.Role) + len(message.Content)
	}
	if err := e.checkText(size); err != nil {
		return failed(err)
	}
	if e.template == nil {
		return failed(e.noTemplate)
	}
	prompt, err := e.template.Encode(messages, req.Template)
	if err != nil {
		return failed(err)
	}
	return e.stream(ctx, prompt, nil, req)
}

// Generate streams the continuation of a raw prompt, as [Engine.Chat] does.
// Special markers in the prompt are tokens.
func (e *Engine) Generate(ctx context.Context, prompt string, req Request) iter.Seq2[Delta, error] {
	if err := e.checkText(len(prompt)); err != nil {
		return failed(err)
	}
	ids, err := e.tokenizer.Encode(prompt)
	if err != nil {
		return failed(err)
	}
	return e.stream(ctx, ids, ids, req)
}

// GenerateTokens is [Engine.Generate] for token ids. Without a tokenizer its deltas have no text.
func (e *Engine) GenerateTokens(ctx context.Context, prompt []int, req Request) iter.Seq2[Delta, error] {
	prompt = slices.Clone(prompt)
	return e.stream(ctx, prompt, prompt, req)
}

// checkText refuses, without encoding it, text that is too long for any tokens to spell.
func (e *Engine) checkText(bytes int) error {
	if e.tokenizer == nil {
		return e.noTokenizer
	}
	if bytes/max(e.tokenizer.MaxTokenBytes(), 1) > e.info.MaxContext {
		return fmt.Errorf("%w: a prompt of %d bytes cannot fit a context of %d tokens", speculative.ErrContextLength, bytes, e.info.MaxContext)
	}
	return nil
}

func failed(err error) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) { yield(Delta{}, err) }
}
