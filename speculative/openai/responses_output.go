package openai

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A responseWriter builds the answer to /v1/responses. In a stream it sends an event for each step.
type responseWriter struct {
	*responsesRequest
	blocks serving.Blocks
	scores textScores

	id       string
	created  int64
	items    []*outputItem
	cut      bool
	events   *serving.Events // nil unless streaming
	sequence int
}

func (h *handler) newResponseWriter(q *responsesRequest) *responseWriter {
	w := &responseWriter{responsesRequest: q, scores: textScores{speller: h.speller}, id: "resp_" + rand.Text(), created: time.Now().Unix()}
	w.blocks.Writer = w
	return w
}

func (w *responseWriter) Begin(events *serving.Events) {
	w.events = events
	w.send("created", member{"response", w.response(outcome{status: inProgress})})
	w.KeepAlive(events)
}

func (w *responseWriter) Delta(_ *serving.Events, choice int, delta engine.Delta) error {
	return w.add(choice, delta)
}

// reserve counts all of a delta, since even a stream repeats the whole output in its last event.
func (w *responseWriter) reserve(delta engine.Delta) error {
	size := len(delta.Text) + serving.CallBytes(delta.ToolCalls) + 3*len(delta.Reasoning) // reasoning is also kept in base64
	if w.Logprobs {
		size += serving.ScoredBytes(len(delta.Tokens), w.TopLogprobs)
	}
	return w.held.Add(size)
}

// KeepAlive sends an event, because a comment does not reset Codex's idle timeout.
func (w *responseWriter) KeepAlive(*serving.Events) {
	w.send(inProgress, member{"response", w.response(outcome{status: inProgress})})
}

func (w *responseWriter) End(_ *serving.Events, usage serving.Usage) {
	w.send(statusOf(w.cut), member{"response", w.finished(usage)})
}

// Fail gives the error both flat, as the specification has it, and nested, as OpenAI sends it and
// its SDKs look for it.
func (w *responseWriter) Fail(_ *serving.Events, err *serving.Error) {
	w.sendEvent("error", append(members{{"code", err.Code}, {"message", err.Message}, {"param", nil}}, errorBody(err).(members)...))
	if len(w.items) > 0 && w.last().status == inProgress {
		w.last().status = incomplete
	}
	w.send("failed", member{"response", w.response(outcome{status: "failed", err: members{{"code", "server_error"}, {"message", err.Message}}})})
}

func (w *responseWriter) add(_ int, delta engine.Delta) error {
	if err := w.reserve(delta); err != nil {
		return err
	}
	if w.Logprobs {
		w.scores.add(delta.Tokens, delta.ReasoningTokens)
	}
	if w.blocks.Add(delta); delta.Summary == nil {
		return nil
	}
	w.cut = delta.Summary.FinishReason == speculative.FinishLength
	if !w.cut && (len(w.items) == 0 || w.last().kind == reasoningItem) { // clients expect a message or a call
		w.Open(serving.Block{Kind: serving.TextBlock})
		w.Close(false)
	}
	return nil
}

func (w *responseWriter) Open(block serving.Block) {
	item := newOutputItem(block, w.tools.find(block.Name))
	w.items = append(w.items, item)
	w.send("output_item.added", member{"output_index", len(w.items) - 1}, member{"item", w.format(item, false)})
	for _, part := range w.parts(item) {
		w.sendOfItem(part.event+".added", member{part.index, 0}, member{"part", w.formatPart(item, part)})
	}
}

func (w *responseWriter) Extend(piece string) {
	item := w.last()
	item.text.WriteString(piece)
	if item.kind == functionCallItem {
		w.sendOfItem("function_call_arguments.delta", member{"delta", piece})
	}
	var tokens []speculative.Token
	if item.kind == messageItem && !w.blocks.HasCalls() { // after a call, its tokens cannot be told from the text's
		tokens = w.scores.take(piece)
		item.tokens = append(item.tokens, tokens...)
	}
	for _, part := range w.parts(item) {
		w.sendOfItem(part.textEvent+".delta", w.withScores(members{{part.index, 0}, {"delta", piece}}, item, tokens)...)
	}
}

func (w *responseWriter) Close(cut bool) {
	item := w.last()
	text := item.text.String()
	switch item.status = statusOf(cut); item.kind {
	case functionCallItem:
		w.sendOfItem("function_call_arguments.done", member{"name", item.tool.name}, member{"arguments", text})
	case customCallItem:
		item.input = customInput(text)
		item.text.Reset()
		w.sendOfItem("custom_tool_call_input.delta", member{"delta", item.input})
		w.sendOfItem("custom_tool_call_input.done", member{"input", item.input})
	case reasoningItem:
		item.encoded = serving.Opaque(text)
	}
	if w.store && item.block.Kind != serving.CallBlock {
		w.Remember(item.id, text)
	}
	for _, part := range w.parts(item) {
		w.sendOfItem(part.textEvent+".done", w.withScores(members{{part.index, 0}, {"text", text}}, item, item.tokens)...)
		w.sendOfItem(part.event+".done", member{part.index, 0}, member{"part", w.formatPart(item, part)})
	}
	w.send("output_item.done", member{"output_index", len(w.items) - 1}, member{"item", w.format(item, true)})
}

func (w *responseWriter) last() *outputItem { return w.items[len(w.items)-1] }

// sendOfItem sends an event about the open item.
func (w *responseWriter) sendOfItem(name string, fields ...member) {
	w.send(name, append(members{{"item_id", w.last().id}, {"output_index", len(w.items) - 1}}, fields...)...)
}

func (w *responseWriter) send(name string, fields ...member) { w.sendEvent("response."+name, fields) }

func (w *responseWriter) sendEvent(name string, fields members) {
	if w.events != nil {
		w.events.Send(name, append(members{{"type", name}, {"sequence_number", w.sequence}}, fields...))
		w.sequence++
	}
}

// An outcome has the fields of a response that change when it ends.
type outcome struct {
	status                                string
	completedAt, incompleteDetails, usage any
	err                                   any
}

func (w *responseWriter) finished(u serving.Usage) any {
	o := outcome{status: statusOf(w.cut), usage: members{
		{"input_tokens", u.Prompt}, {"input_tokens_details", members{{"cached_tokens", u.Stats.Reused}, {"cache_write_tokens", 0}}},
		{"output_tokens", u.Output}, {"output_tokens_details", members{{"reasoning_tokens", u.Reasoning}}},
		{"total_tokens", u.Prompt + u.Output},
	}}
	if w.cut {
		o.incompleteDetails = members{{"reason", "max_output_tokens"}}
	} else {
		o.completedAt = time.Now().Unix()
	}
	return w.response(o)
}

func (w *responseWriter) response(o outcome) members {
	output := serving.List(len(w.items), func(i int) any { return w.format(w.items[i], true) })
	return slices.Concat(members{
		{"id", w.id}, {"object", "response"}, {"created_at", w.created}, {"completed_at", o.completedAt}, {"status", o.status},
		{"error", o.err}, {"incomplete_details", o.incompleteDetails}, {"output", output}, {"usage", o.usage},
	}, w.echo)
}
