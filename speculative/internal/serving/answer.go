package serving

import (
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// Whole returns a reply that runs the job and sends one response. The format function gets the sum
// of each choice's deltas. A sum has tokens only if the job asks for logprobs.
func (j *Job) Whole(format func(choices []engine.Delta, usage Usage) any) Reply {
	outputs := make([]output, len(j.Choices))
	add := func(choice int, delta engine.Delta) error {
		if !j.Logprobs {
			delta.Tokens = nil
		}
		return j.request.Held.Add(outputs[choice].add(delta, j.TopLogprobs))
	}
	return j.Collect(add, func(usage Usage) any {
		sums := make([]engine.Delta, len(outputs))
		for i := range outputs {
			sums[i] = outputs[i].sum()
		}
		return format(sums, usage)
	})
}

// Collect is like [Job.Whole], but passes each delta to add instead of summing them.
func (j *Job) Collect(add func(choice int, delta engine.Delta) error, format func(Usage) any) Reply {
	return func(out responder) error {
		b, err := j.start()
		if err != nil {
			return err
		}
		defer b.close()
		for next := range b.all(nil) {
			if next.err != nil {
				return next.err
			}
			if err := add(next.index, next.delta); err != nil {
				return err
			}
		}
		out.json(http.StatusOK, format(b.usage()))
		return nil
	}
}

// An output collects what a response needs of one choice's deltas.
type output struct {
	text, reasoning strings.Builder
	tokens          []speculative.Token
	calls           []chat.ToolCallDelta
	summary         engine.Summary
}

// add returns the bytes that it keeps.
func (o *output) add(delta engine.Delta, topLogprobs int) int {
	o.text.WriteString(delta.Text)
	o.reasoning.WriteString(delta.Reasoning)
	o.tokens, o.calls = append(o.tokens, delta.Tokens...), append(o.calls, delta.ToolCalls...)
	if delta.Summary != nil {
		o.summary = *delta.Summary
		o.summary.Prompt = nil // or else every choice would keep a copy of it
	}
	return len(delta.Text) + len(delta.Reasoning) + ScoredBytes(len(delta.Tokens), topLogprobs) + BytesOf(delta.ToolCalls)
}

func (o *output) sum() engine.Delta {
	return engine.Delta{Text: o.text.String(), Reasoning: o.reasoning.String(), Tokens: o.tokens, ToolCalls: JoinCalls(o.calls), Summary: &o.summary}
}

// JoinCalls joins the pieces of each call into one.
func JoinCalls(pieces []chat.ToolCallDelta) (calls []chat.ToolCallDelta) {
	for len(pieces) > 0 {
		call := pieces[0]
		var arguments strings.Builder
		for ; len(pieces) > 0 && pieces[0].Index == call.Index; pieces = pieces[1:] {
			arguments.WriteString(pieces[0].Arguments)
		}
		call.Arguments = arguments.String()
		calls = append(calls, call)
	}
	return calls
}
