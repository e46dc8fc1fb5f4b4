package openai

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A job is a request that has been read. It has n choices for each prompt in turn.
type job struct {
	settings
	promptField      string
	idPrefix, object string
	choices          []choice
}

// An envelope returns a response, or one event of a stream. The usage may be nil.
type envelope func(choices list, total *usage) members

func (h *handler) newEnvelope(j job) envelope {
	id, created := j.idPrefix+rand.Text(), int(time.Now().Unix())
	return func(choices list, total *usage) members {
		all := members{{"id", id}, {"object", j.object}, {"created", created}, {"model", h.opts.Model}, {"choices", choices}}
		if total != nil {
			all = append(all, member{"usage", total})
		}
		return all
	}
}

type usage struct {
	Prompt        int `json:"prompt_tokens"`
	Completion    int `json:"completion_tokens"`
	Total         int `json:"total_tokens"`
	PromptDetails struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Accepted int `json:"accepted_prediction_tokens"`
		Rejected int `json:"rejected_prediction_tokens"`
	} `json:"completion_tokens_details"`
}

// add counts a prompt once, with the first of its n choices.
func (u *usage) add(next update, n int) {
	u.Completion += len(next.delta.Tokens)
	if s := next.delta.Summary; s != nil {
		u.CompletionDetails.Accepted += s.Stats.Accepted
		u.CompletionDetails.Rejected += s.Stats.Drafted - s.Stats.Accepted
		if next.index%n == 0 {
			u.Prompt += len(s.Prompt)
			u.PromptDetails.Cached += s.Stats.Reused
		}
	}
	u.Total = u.Prompt + u.Completion
}

// answer sends nothing until every choice is accepted, so that a refusal has its own status.
func (h *handler) answer(r incoming, j job) func(responder) error {
	ctx, held := r.Context(), r.held
	return func(out responder) error {
		b := newBatch(ctx)
		defer b.close()
		for i, c := range j.choices {
			if err := b.submit(i, c, j.choice(i%j.n)); err != nil {
				return h.refusal(err, j.promptField)
			}
		}
		if !j.stream {
			return h.sendWhole(out, j, b, held)
		}
		err := h.sendEvents(out, j, b)
		b.cancel()
		out.endStream(err)
		return nil
	}
}

func (h *handler) sendEvents(out responder, j job, b *batch) error {
	if err := out.startStream(); err != nil {
		return err
	}
	var total usage
	event := h.newEnvelope(j)
	for next := range b.all {
		if next.err != nil {
			return h.failure(next.err)
		}
		total.add(next, j.n)
		if err := out.event(event(list{1, func(int) any { return j.choices[next.index].format(next.delta) }}, nil)); err != nil {
			return err
		}
	}
	if !j.streamUsage {
		return nil
	}
	return out.event(event(list{}, &total))
}

func (h *handler) sendWhole(out responder, j job, b *batch, held *reservation) error {
	var total usage
	response, outputs := h.newEnvelope(j), make([]output, len(j.choices))
	for next := range b.all {
		if next.err != nil {
			return h.failure(next.err)
		}
		if total.add(next, j.n); !j.request.Logprobs {
			next.delta.Tokens = nil
		}
		if err := held.add(outputs[next.index].add(next.delta, j.request.TopLogprobs)); err != nil {
			return err
		}
	}
	out.json(http.StatusOK, response(list{len(outputs), func(i int) any { return j.choices[i].format(outputs[i].sum()) }}, &total))
	return nil
}

// An output collects what a response needs of one choice's deltas.
type output struct {
	text, reasoning strings.Builder
	tokens          []speculative.Token
	calls           []chat.ToolCallDelta
	finish          speculative.FinishReason
}

// add returns the bytes that it keeps.
func (o *output) add(delta engine.Delta, topLogprobs int) int {
	o.text.WriteString(delta.Text)
	o.reasoning.WriteString(delta.Reasoning)
	o.tokens, o.calls = append(o.tokens, delta.Tokens...), append(o.calls, delta.ToolCalls...)
	if delta.Summary != nil {
		o.finish = delta.Summary.FinishReason
	}
	return len(delta.Text) + len(delta.Reasoning) + scoredBytes(len(delta.Tokens), topLogprobs) + bytesOf(delta.ToolCalls)
}

func (o *output) sum() engine.Delta {
	return engine.Delta{
		Text: o.text.String(), Reasoning: o.reasoning.String(), Tokens: o.tokens, ToolCalls: o.calls,
		Summary: &engine.Summary{FinishReason: o.finish},
	}
}
