package openai

import (
	"context"
	"iter"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A givenPrompt is a prompt as the client sent it: token ids, or text if ids is nil.
type givenPrompt struct {
	text string
	ids  []int
	// bare leaves out the tokens that the tokenizer puts around a text, such as BOS.
	bare bool
}

// A rawPrompt is what the n choices of a completion's prompt share.
type rawPrompt struct {
	*engine.Prompt
	// hasAdded is set if the tokenizer may have put tokens of its own before the text.
	hasAdded bool
	// echo is the text before each choice's output, if that is asked for.
	echo string
	// continuation has decoded the prompt. It is nil without a tokenizer.
	continuation *chat.Decoder
	// scored is the prompt with its logprobs. Only the first choice computes them, and then closes ready.
	scored []speculative.Token
	ready  chan struct{}
}

// newRawPrompt encodes a prompt, and reserves the memory for all that will be made from it.
func (h *handler) newRawPrompt(r *serving.Request, given givenPrompt, echo bool, settings engine.Request) (*rawPrompt, error) {
	p := &rawPrompt{hasAdded: given.ids == nil && !given.bare, ready: make(chan struct{})}
	var err error
	if given.ids != nil {
		p.Prompt, err = h.Engine.TokenPrompt(given.ids)
	} else {
		p.Prompt, err = h.Engine.TextPrompt(r.Context(), given.text, chat.EncodeOptions{Bare: given.bare})
	}
	if err != nil {
		return nil, h.Refusal(err, "prompt")
	}
	size, tokenizer := serving.BytesOf(p.Tokens()), h.speller.tokenizer
	if settings.PromptLogprobs {
		size += serving.ScoredBytes(len(p.Tokens()), settings.TopLogprobs)
	}
	if echo {
		size += h.speller.textBytes(given.ids)
	}
	if err := r.Held.Grow(size); err != nil || tokenizer == nil {
		return p, err
	}
	if echo {
		p.echo = given.text + completeText(tokenizer, given.ids)
	}
	if settings.Logprobs {
		p.continuation = tokenizer.NewDecoder(chat.DecoderOptions{After: p.Tokens()})
	}
	return p, nil
}

// completeText decodes ids. If they end inside a character, it leaves that out, since the output completes it.
func completeText(tokenizer *chat.Tokenizer, ids []int) string {
	var text strings.Builder
	decoder := tokenizer.NewDecoder(chat.DecoderOptions{Special: true})
	for _, id := range ids {
		text.WriteString(decoder.Next(id))
	}
	return text.String()
}

// generator returns the function that runs the i-th choice. If the request scores the prompt, every choice
// waits for those scores before it yields a delta.
func (p *rawPrompt) generator(i int) func(context.Context, engine.Request) iter.Seq2[engine.Delta, error] {
	return func(ctx context.Context, req engine.Request) iter.Seq2[engine.Delta, error] {
		waits := req.PromptLogprobs
		req.PromptLogprobs = waits && i == 0
		return func(yield func(engine.Delta, error) bool) {
			for delta, err := range p.Generate(ctx, req) {
				if delta.PromptLogprobs != nil {
					p.scored = delta.PromptLogprobs
					close(p.ready)
				}
				if waits && err == nil {
					select {
					case <-p.ready:
					case <-ctx.Done():
						return
					}
				}
				if !yield(delta, err) {
					return
				}
			}
		}
	}
}
