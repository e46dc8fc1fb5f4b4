package openai

import (
	"context"
	"iter"
	"math"
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func (h *handler) chat(out responder, r *http.Request) error {
	body, err := h.readBody(out, r)
	if err != nil {
		return err
	}
	j := job{settings: h.readSettings(body), promptField: "messages", idPrefix: "chatcmpl-", object: "chat.completion"}
	if j.stream {
		j.object += ".chunk"
	}
	messages, template := readConversation(body)
	request := &j.request
	request.Template, request.Logprobs = template, body.flag("logprobs")
	if body.integer("top_logprobs", 0, maxTopLogprobs, &request.TopLogprobs) && request.TopLogprobs > 0 && !request.Logprobs {
		body.invalid("top_logprobs", "needs logprobs to be true")
	}
	body.integer("max_tokens", 1, math.MaxInt, &request.MaxTokens)
	body.integer("max_completion_tokens", 1, math.MaxInt, &request.MaxTokens)
	body.ignore("prediction") // a hint that changes only speed
	body.only(map[string]string{"modalities": `["text"]`, "verbosity": `"medium"`, "echo": "false"})
	if err := body.err(); err != nil {
		return err
	}

	generate := func(ctx context.Context, request engine.Request) iter.Seq2[engine.Delta, error] {
		return h.engine.Chat(ctx, messages, request)
	}
	for i := range j.n {
		f := &chatFormatter{index: i, stream: j.stream, logprobs: request.Logprobs, speller: h.speller}
		j.choices = append(j.choices, choice{generate: generate, format: f.format})
	}
	return h.answer(out, r, j)
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatMessage  `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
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
	c := chatChoice{Index: f.index}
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
	if f.stream {
		c.Delta = message
	} else {
		c.Message = message
	}
	if f.logprobs {
		c.Logprobs = f.speller.chatLogprobs(delta.Tokens)
	}
	if s := delta.Summary; s != nil && s.FinishReason == speculative.FinishStop && f.calls > 0 {
		c.FinishReason = new("tool_calls")
	} else if s != nil {
		c.FinishReason = new(string(s.FinishReason))
	}
	return c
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
