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

// ErrNoTokenizer is the error for text that is given to a model without a tokenizer. Such a model works only
// with [Engine.GenerateTokens].
var ErrNoTokenizer = errors.New("the model has no tokenizer.json or tiktoken.model, so it takes only token ids")

// A Request holds the settings for one answer. The zero value uses the model's [Defaults].
type Request struct {
	// Sampling says how tokens are chosen. If it is nil, the model's defaults apply, with a random seed.
	//
	// Otherwise it replaces all of those defaults. A Temperature of 0 is greedy. A Seed of 0 is an ordinary
	// seed, so the same prompt gives the same answer each time. To change one setting and keep a random seed,
	// write:
	//
	//	sampling := e.Info().Defaults.Sampling
	//	sampling.Temperature = 0.7
	//	req := engine.Request{Sampling: &sampling}
	Sampling *speculative.Sampling
	// MaxTokens is the most tokens of output, including reasoning. With 0, the model's default applies. Many
	// models have none, and their output may then fill the context.
	MaxTokens int
	// MinTokens keeps end tokens and stop strings from ending the output until it has this many tokens. A
	// Grammar that allows nothing more can still end it sooner.
	MinTokens int
	// Stop lists strings that end the output. The text ends just before the first one to appear, and the tokens
	// end with the one that completes it. Reasoning and tool calls are not searched, and no stop string spans
	// either of them.
	//
	// There may be 64 strings of up to 1,024 bytes each. Nil uses the model's default, and an empty list uses
	// none.
	Stop []string
	// IgnoreEnd keeps generating after the model's end tokens, which is useful in benchmarks.
	IgnoreEnd bool
	// Grammar forces the answer to match a JSON Schema, a regular expression or a list of choices. In a chat,
	// it applies to the text after any reasoning, and the model may call a tool instead. The model's default
	// stop strings do not apply, but Stop and MaxTokens can cut the answer short.
	//
	// Mask and IgnoreEnd cannot be combined with a Grammar, or with a tool choice that requires or limits
	// calls. They can be combined with other tools, but those calls are then not constrained, even if the tools
	// are strict.
	Grammar *grammar.Grammar
	// Prediction is text that the output will probably repeat in long stretches, such as a file that is being
	// edited. It changes only the speed, and works with any draft or none. Only its first MiB is used.
	Prediction string
	// Logprobs fills in [speculative.Token.Logprob] for each token of output.
	Logprobs bool
	// PromptLogprobs fills in [Delta.PromptLogprobs]. The request then reuses no cached prefix.
	PromptLogprobs bool
	// TopLogprobs, up to 64, lists that many of the likeliest tokens at each position in
	// [speculative.Token.Top]. It implies Logprobs.
	TopLogprobs int
	// Mask limits the tokens of the output by a rule of your own. It is called on the engine's goroutine, and
	// never after the loop over the stream has ended.
	Mask speculative.Mask
	// CacheKey keeps users apart. Cached prefixes and earlier outputs are shared only between requests with the
	// same key. Give each tenant its own key, or response times can reveal what another tenant has asked.
	CacheKey string
	// NoDraft turns off drafting for this request. A Prediction is still used.
	NoDraft bool
	// Template holds the tools and the other options of the chat template, such as whether the model reasons.
	// Only [Engine.Chat] and [ChatAs] read it.
	Template chat.TemplateOptions
	// Queued, if set, is called once the engine has accepted the request, before the first delta. It is not
	// called for a request that is refused, so a server can send its status line from it. It runs on the
	// goroutine that reads the stream.
	Queued func()
	// Ended, if set, is called when an accepted request ends for any reason, including an error, a cancellation
	// or leaving the loop. Use it to count the tokens of unfinished requests, whose FinishReason is empty. It
	// runs on the goroutine that reads the stream.
	Ended func(Summary)
}

// A Delta is the next piece of an answer. It holds the output of one round, which may be several tokens.
//
// The model wrote its parts in this order: the rest of an earlier tool call, Reasoning, Text, and new tool
// calls. A round that had them in another order gives several deltas, and the first of those has all the
// Tokens.
type Delta struct {
	// Text is the new text, and is always valid UTF-8. It may be empty, because an incomplete character or the
	// possible start of a stop string is held back. It leaves out special tokens and the end token.
	Text string
	// Reasoning is the new part of the model's reasoning, which [Engine.Chat] keeps out of Text.
	Reasoning string
	// ToolCalls holds the new pieces of tool calls, which Chat keeps out of Text. [Collect] joins them into
	// whole calls.
	ToolCalls []chat.ToolCallDelta
	// Tokens holds all the new tokens, including those of reasoning and tool calls, and the end token.
	Tokens []speculative.Token
	// ReasoningTokens is the value of [Summary.ReasoningTokens] so far. It stops growing once text or a tool
	// call has begun.
	ReasoningTokens int
	// PromptLogprobs is set in the first delta if the request asks for it. See
	// [speculative.Generation.PromptLogprobs].
	PromptLogprobs []speculative.Token
	// Summary is set in the last delta of a request that succeeds, and is otherwise nil.
	Summary *Summary

	splits []split // nil by the time a caller sees it
}

// A Summary describes a request that has ended.
type Summary struct {
	// Prompt holds the token ids of the prompt.
	Prompt []int
	// FinishReason is [speculative.FinishStop] after an end token or a stop string. It is
	// [speculative.FinishLength] if MaxTokens or the context cut the answer off.
	FinishReason speculative.FinishReason
	// Stats holds the timings, and the counts of drafted, accepted and reused tokens.
	Stats speculative.Stats
	// StopString is the stop string that ended the output, if one did.
	StopString string
	// ReasoningTokens is how many tokens at the start of the output were reasoning, including the markers
	// around it.
	ReasoningTokens int
}

// Chat streams the assistant's answer to a conversation. It formats the messages with the model's chat
// template. If a message contains the text of a special token, such as "<|im_end|>", that stays plain text.
//
// The request starts when you range over the result, and ranging again runs it again. Leaving the loop or
// cancelling ctx ends the request and frees its place. The stream ends with either a [Delta] that has a
// Summary, or an error. If the request itself is at fault, the error matches [speculative.ErrInvalid] or
// [speculative.ErrContextLength].
func (e *Engine) Chat(ctx context.Context, messages []chat.Message, req Request) iter.Seq2[Delta, error] {
	prompt, err := e.ChatPrompt(ctx, messages, req.Template)
	return generate(ctx, prompt, err, req)
}

// Generate streams the continuation of raw text, without the chat template. The stream behaves like that of
// [Engine.Chat]. The text of a special token in the prompt becomes that token, so use Chat for text that you do
// not trust.
func (e *Engine) Generate(ctx context.Context, prompt string, req Request) iter.Seq2[Delta, error] {
	encoded, err := e.TextPrompt(ctx, prompt, chat.EncodeOptions{})
	return generate(ctx, encoded, err, req)
}

// GenerateTokens is like [Engine.Generate] for a prompt of token ids. It also works for a model without a
// tokenizer, whose deltas then have no Text.
func (e *Engine) GenerateTokens(ctx context.Context, prompt []int, req Request) iter.Seq2[Delta, error] {
	checked, err := e.TokenPrompt(prompt)
	return generate(ctx, checked, err, req)
}

// generate yields err if there is one, and otherwise streams from the prompt. Each loop copies the logit bias
// when it starts, so that the caller may then change the map.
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
