package openai

import (
	"math"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

func (h *handler) chat(r *serving.Request) (serving.Reply, error) {
	body := r.Body
	j, tools := h.readSettings(r, "messages"), readTools(body)
	j.Fields.ToolSchema = serving.SchemaField(tools, "function.parameters")
	c := readConversation(body, tools)
	c.template.ResponseFormat = j.Template.ResponseFormat
	j.Logprobs = body.Flag("logprobs")
	if body.Integer("top_logprobs", 0, maxTopLogprobs, &j.TopLogprobs) && j.TopLogprobs > 0 && !j.Logprobs {
		body.Invalid("top_logprobs", "needs logprobs to be true")
	}
	body.Integer("max_tokens", 1, math.MaxInt, &j.MaxTokens)
	body.Integer("max_completion_tokens", 1, math.MaxInt, &j.MaxTokens)
	body.Only(map[string]string{"modalities": `["text"]`, "audio": "", "verbosity": `"medium"`, "web_search_options": "", "moderation": "", "echo": "false"})
	if _, err := j.Chat(c.messages, c.template); err != nil {
		return nil, err
	}

	choices, object := make([]formatter, j.N), "chat.completion"
	for i := range choices {
		choices[i] = (&chatFormatter{index: i, stream: j.stream, logprobs: j.Logprobs, showReasoning: c.showReasoning, speller: h.speller}).format
	}
	if j.stream {
		object += ".chunk"
	}
	return h.answer(j, "chatcmpl-", object, choices), nil
}

type chatMessage struct {
	Role    string  `json:"role,omitempty"`
	Content any     `json:"content"`
	Refusal *string `json:"refusal"`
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
	index                           int
	stream, logprobs, showReasoning bool
	speller                         speller

	started bool
	calls   int // that have begun
}

func (f *chatFormatter) format(delta engine.Delta) any {
	if !f.showReasoning {
		if f.started && !f.logprobs && delta.Text == "" && len(delta.ToolCalls) == 0 && delta.Summary == nil {
			return nil
		}
		delta.Reasoning = ""
	}
	message := &chatMessage{
		Content: serving.OrNull(delta.Text), Reasoning: delta.Reasoning, ReasoningContent: delta.Reasoning,
		ToolCalls: f.toolCalls(delta.ToolCalls),
	}
	if !f.started {
		f.started, message.Role = true, "assistant"
		if f.calls == 0 {
			message.Content = delta.Text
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

// toolCalls joins the pieces of each call, because some clients treat two pieces in one event as two calls.
func (f *chatFormatter) toolCalls(pieces []chat.ToolCallDelta) (calls []toolCall) {
	for _, piece := range serving.JoinCalls(pieces) {
		var call toolCall
		call.Function.Arguments = piece.Arguments
		if piece.Index >= f.calls {
			f.calls, call.ID, call.Type, call.Function.Name = piece.Index+1, piece.ID, "function", &piece.Name
		}
		if f.stream {
			call.Index = &piece.Index
		}
		calls = append(calls, call)
	}
	return calls
}
