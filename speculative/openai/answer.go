package openai

import (
	"crypto/rand"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A formatter is given each delta of one choice in a stream, and otherwise their sum. It returns an element
// of the response's choices, or nil for a delta that needs no event.
type formatter func(engine.Delta) any

// An answer formats the response to a chat or a completion, or its stream.
type answer struct {
	id, object, model string
	created           int
	streamUsage       bool
	choices           []formatter
}

func (h *handler) answer(s settings, idPrefix, object string, choices []formatter) serving.Reply {
	a := &answer{id: idPrefix + rand.Text(), object: object, model: h.Model, created: int(time.Now().Unix()), streamUsage: s.streamUsage, choices: choices}
	if s.stream {
		return s.Stream(a)
	}
	return s.Whole(func(sums []engine.Delta, usage serving.Usage) any {
		return a.envelope(serving.List(len(sums), func(i int) any { return a.choices[i](sums[i]) }), formatUsage(usage))
	})
}

// envelope returns a response, or one event of a stream. The usage may be nil.
func (a *answer) envelope(choices, usage any) members {
	all := members{{"id", a.id}, {"object", a.object}, {"created", a.created}, {"model", a.model}, {"choices", choices}}
	if usage != nil || a.streamUsage {
		all = append(all, member{"usage", usage})
	}
	return all
}

func formatUsage(u serving.Usage) members {
	return members{
		{"prompt_tokens", u.Prompt}, {"completion_tokens", u.Output}, {"total_tokens", u.Prompt + u.Output},
		{"prompt_tokens_details", members{{"cached_tokens", u.Stats.Reused}}},
		{"completion_tokens_details", members{
			{"reasoning_tokens", u.Reasoning},
			{"accepted_prediction_tokens", u.Stats.Accepted}, {"rejected_prediction_tokens", u.Stats.Drafted - u.Stats.Accepted},
		}},
	}
}

func (a *answer) Begin(*serving.Events) {}

func (a *answer) Delta(events *serving.Events, choice int, delta engine.Delta) error {
	if element := a.choices[choice](delta); element != nil {
		events.Send("", a.envelope(serving.List(1, func(int) any { return element }), nil))
	}
	return nil
}

func (a *answer) KeepAlive(events *serving.Events) { events.Raw(": keep-alive\n\n") }

const endOfStream = "data: [DONE]\n\n"

func (a *answer) End(events *serving.Events, usage serving.Usage) {
	if a.streamUsage {
		events.Send("", a.envelope(serving.List(0, nil), formatUsage(usage)))
	}
	events.Raw(endOfStream)
}

func (a *answer) Fail(events *serving.Events, err *serving.Error) {
	events.Send("", errorBody(err))
	events.Raw(endOfStream)
}
