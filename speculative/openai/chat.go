package openai

import (
	"math"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func (h *handler) chat(r incoming) (func(responder) error, error) {
	body := r.body
	j := job{settings: h.readSettings(r), promptField: "messages", idPrefix: "chatcmpl-", object: "chat.completion"}
	if j.stream {
		j.object += ".chunk"
	}
	tools, request := readTools(body), &j.request
	messages, template := readConversation(body, tools)
	if request.IgnoreEnd && slices.ContainsFunc(template.Tools, isStrict) {
		body.invalid("ignore_eos", "cannot be given with a strict tool")
	}
	request.Logprobs = body.flag("logprobs")
	if body.integer("top_logprobs", 0, maxTopLogprobs, &request.TopLogprobs) && request.TopLogprobs > 0 && !request.Logprobs {
		body.invalid("top_logprobs", "needs logprobs to be true")
	}
	body.integer("max_tokens", 1, math.MaxInt, &request.MaxTokens)
	body.integer("max_completion_tokens", 1, math.MaxInt, &request.MaxTokens)
	body.ignore("prediction") // a hint that changes only speed
	body.only(map[string]string{"modalities": `["text"]`, "verbosity": `"medium"`, "echo": "false"})
	if err := body.err(); err != nil {
		return nil, err
	}

	prompt, err := h.engine.ChatPrompt(r.Context(), messages, template)
	if err != nil {
		return nil, h.refusal(err, j.promptField)
	}
	if err := j.compile(r, prompt, tools); err != nil {
		return nil, err
	}
	for i := range j.n {
		f := &chatFormatter{index: i, stream: j.stream, logprobs: request.Logprobs, speller: h.speller}
		j.choices = append(j.choices, choice{generate: prompt.Generate, format: f.format})
	}
	return h.answer(r, j), r.held.grow(bytesOf(prompt.Tokens()) + bytesOf(messages) + j.biasBytes())
}

type chatMessage struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content"`
	// Clients disagree about the name of this field.
	Reasoning        string     `json:"reasoning,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      *string `json:"name,omitempty"`
		Arguments string  `json:"arguments"`
	} `json:"function"`
}

// A chatFormatter formats one choice of a chat.
type chatFormatter struct {
	index            int
	stream, logprobs bool
	speller          speller

	started bool
	calls   int // that have begun
}

func (f *chatFormatter) format(delta engine.Delta) any {
	message := &chatMessage{
		Content: orNull(delta.Text), Reasoning: delta.Reasoning, ReasoningContent: delta.Reasoning,
		ToolCalls: f.toolCalls(delta.ToolCalls),
	}
	if !f.started {
		f.started, message.Role = true, "assistant"
		if f.calls == 0 {
			message.Content = &delta.Text
		}
	}
	name := "message"
	if f.stream {
		name = "delta"
	}
	var logprobs, reason any
	if f.logprobs {
		logprobs = f.speller.chatLogprobs(delta.Tokens)
	}
	if s := delta.Summary; s != nil && s.FinishReason == speculative.FinishStop && f.calls > 0 {
		reason = "tool_calls"
	} else if s != nil {
		reason = s.FinishReason
	}
	return members{{"index", f.index}, {name, message}, {"logprobs", logprobs}, {"finish_reason", reason}}
}

// toolCalls joins the pieces of each call: a client may take two in one event for two calls.
func (f *chatFormatter) toolCalls(pieces []chat.ToolCallDelta) (calls []toolCall) {
	for len(pieces) > 0 {
		first := pieces[0]
		var arguments strings.Builder
		for ; len(pieces) > 0 && pieces[0].Index == first.Index; pieces = pieces[1:] {
			arguments.WriteString(pieces[0].Arguments)
		}
		var call toolCall
		call.Function.Arguments = arguments.String()
		if first.Index >= f.calls {
			f.calls, call.ID, call.Type, call.Function.Name = first.Index+1, first.ID, "function", &first.Name
		}
		if f.stream {
			call.Index = &first.Index
		}
		calls = append(calls, call)
	}
	return calls
}
