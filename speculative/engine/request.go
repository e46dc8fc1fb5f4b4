package engine

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// ErrNoTokenizer reports text given to an engine that can take only token ids.
var ErrNoTokenizer = errors.New("the model has no tokenizer.json or tiktoken.model, so it takes only token ids")

// A Request holds the settings of one generation. The zero value takes the model's [Defaults].
type Request struct {
	// Sampling, if set, replaces the default as a whole, so without a Temperature it is greedy,
	// and without a Seed it repeats. To change one setting, start from [Engine.Info]'s defaults.
	Sampling *speculative.Sampling
	// MaxTokens limits the output. With 0 and no default, only the context does.
	MaxTokens int
	// MinTokens is how many tokens the output has before an end token or a stop string can end it.
	// A grammar that allows nothing else may end it sooner.
	MinTokens int
	// Stop ends the output before the first of these strings in [Delta.Text]: up to 64, of up to 1,024 bytes.
	// Nil takes the default, and an empty list has none.
	Stop []string
	// IgnoreEnd goes on past the model's end tokens.
	IgnoreEnd bool
	// Grammar constrains the content of a chat's answer, after any reasoning, or the whole output of
	// a raw prompt. With tools, the answer is either calls or that content. The default stop strings
	// do not apply to it, but those of Stop do, and they and MaxTokens can cut it short.
	//
	// A Grammar, or a tool choice that requires or counts calls, cannot go with Mask or IgnoreEnd.
	// Other tools can, and their calls are then not constrained, even if they are strict.
	Grammar *grammar.Grammar
	// Prediction is text that the output will probably repeat in long stretches, such as the file that it
	// rewrites. It changes only the speed, and works beside any draft or none. Only its first MiB is used.
	Prediction string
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
	// Ended, if set, is called by the loop once a request that was queued has ended, in whatever way: also
	// if it failed, if its context ended or if the loop was left. FinishReason is empty unless it had finished.
	Ended func(Summary)
}

// A Delta is the output of one round. The model wrote its parts in this order: the rest of an earlier
// call, reasoning, text, and new calls. A round that had them in another order gives several deltas.
type Delta struct {
	// Text is valid UTF-8. It lags Tokens while a character or a stop string is
	// incomplete, and leaves out special tokens and the end token.
	Text string
	// Chat takes reasoning and tool calls out of the text.
	Reasoning string
	ToolCalls []chat.ToolCallDelta
	Tokens    []speculative.Token
	// ReasoningTokens is [Summary.ReasoningTokens] so far. It is final once there is text or a call.
	ReasoningTokens int
	// PromptLogprobs is [speculative.Generation.PromptLogprobs], in the first delta.
	PromptLogprobs []speculative.Token
	// Summary is set on the last delta of a generation that did not fail.
	Summary *Summary

	splits []split // nil by the time a caller sees it
}

// A Summary describes a finished generation.
type Summary struct {
	Prompt       []int
	FinishReason speculative.FinishReason
	Stats        speculative.Stats
	// StopString is the stop string that ended the output, if one did.
	StopString string
	// ReasoningTokens is how many tokens at the start of the output were reasoning, with the markers around it.
	ReasoningTokens int
}

// Chat streams the assistant's next turn. Special markers in the messages are plain text.
//
// The request is submitted when the loop starts, and leaving the loop ends it. An error is the
// last thing yielded. One that is the request's own fault wraps [speculative.ErrInvalid] or
// [speculative.ErrContextLength].
func (e *Engine) Chat(ctx context.Context, messages []chat.Message, req Request) iter.Seq2[Delta, error] {
	prompt, err := e.ChatPrompt(ctx, messages, req.Template)
	return generate(ctx, prompt, err, req)
}

// Generate streams the continuation of a raw prompt, as [Engine.Chat] does.
// Special markers in the prompt are tokens.
func (e *Engine) Generate(ctx context.Context, prompt string, req Request) iter.Seq2[Delta, error] {
	encoded, err := e.TextPrompt(ctx, prompt)
	return generate(ctx, encoded, err, req)
}

// GenerateTokens is [Engine.Generate] for token ids. Without a tokenizer its deltas have no text.
func (e *Engine) GenerateTokens(ctx context.Context, prompt []int, req Request) iter.Seq2[Delta, error] {
	checked, err := e.TokenPrompt(prompt)
	return generate(ctx, checked, err, req)
}

// generate streams from a prompt, or yields the error in making it. Each loop copies the bias
// when it starts, so that the caller may then change it.
func generate(ctx context.Context, prompt *Prompt, err error, req Request) iter.Seq2[Delta, error] {
	if err != nil {
		return failed(err)
	}
	return func(yield func(Delta, error) bool) {
		own := req
		if req.Sampling != nil {
			own.Sampling = new(*req.Sampling)
			own.Sampling.Bias = maps.Clone(req.Sampling.Bias)
		}
		prompt.Generate(ctx, own)(yield)
	}
}

func invalid(err error) error { return fault.Mark(speculative.ErrInvalid, err) }

func failed(err error) iter.Seq2[Delta, error] {
	return func(yield func(Delta, error) bool) { yield(Delta{}, err) }
}
