package openai

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
)

// A job is a request that has been read. It has n choices for each prompt in turn.
type job struct {
	settings
	promptField      string
	idPrefix, object string
	choices          []choice
}

// An envelope is a response, or one event of a stream.
type envelope struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	Usage   *usage `json:"usage,omitempty"`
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
func (h *handler) answer(out responder, r *http.Request, j job) error {
	b := newBatch(r.Context())
	defer b.close()
	for i, c := range j.choices {
		if err := b.submit(i, c, j.choice(i%j.n)); err != nil {
			return h.refusal(err, j.promptField)
		}
	}
	response := envelope{ID: j.idPrefix + rand.Text(), Object: j.object, Created: time.Now().Unix(), Model: h.opts.Model}
	if !j.stream {
		return h.sendWhole(out, j, b, response)
	}
	err := h.sendEvents(out, j, b, response)
	b.cancel()
	out.endStream(err)
	return nil
}

func (h *handler) sendEvents(out responder, j job, b *batch, event envelope) error {
	if err := out.startStream(); err != nil {
		return err
	}
	var total usage
	for next := range b.all {
		if next.err != nil {
			return h.failure(next.err)
		}
		total.add(next, j.n)
		event.Choices = []any{j.choices[next.index].format(next.delta)}
		if err := out.event(event); err != nil {
			return err
		}
	}
	if !j.streamUsage {
		return nil
	}
	event.Choices, event.Usage = []any{}, &total
	return out.event(event)
}

func (h *handler) sendWhole(out responder, j job, b *batch, response envelope) error {
	response.Usage = new(usage)
	deltas := make([][]engine.Delta, len(j.choices))
	for next := range b.all {
		if next.err != nil {
			return h.failure(next.err)
		}
		response.Usage.add(next, j.n)
		deltas[next.index] = append(deltas[next.index], next.delta)
	}
	for i, c := range j.choices {
		response.Choices = append(response.Choices, c.format(sum(deltas[i])))
	}
	out.json(http.StatusOK, response)
	return nil
}

func sum(deltas []engine.Delta) (total engine.Delta) {
	var text, reasoning strings.Builder
	for _, delta := range deltas {
		text.WriteString(delta.Text)
		reasoning.WriteString(delta.Reasoning)
		total.PromptLogprobs = append(total.PromptLogprobs, delta.PromptLogprobs...)
		total.Tokens = append(total.Tokens, delta.Tokens...)
		total.ToolCalls = append(total.ToolCalls, delta.ToolCalls...)
		total.Summary = delta.Summary
	}
	total.Text, total.Reasoning = text.String(), reasoning.String()
	return total
}
