package anthropic

import (
	"encoding/json"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A messageWriter builds the answer to /v1/messages, or sends it as events.
type messageWriter struct {
	id, model               string
	promptTokens, maxTokens int
	omitThinking            bool
	held                    *serving.Reservation

	blocks serving.Blocks
	// The open block, its index, and what has not been sent of it.
	block  serving.Block
	index  int
	unsent strings.Builder

	content    []members       // unless streaming
	events     *serving.Events // if streaming
	finish     speculative.FinishReason
	stopString string
}

func (w *messageWriter) finished(usage serving.Usage) any { return w.message(w.ending(usage), usage) }

// Begin counts the whole prompt as input, since how much is reused is known only later.
func (w *messageWriter) Begin(events *serving.Events) {
	w.events = events
	w.send("message_start", member{"message", w.message(ending(nil, nil), serving.Usage{Prompt: w.promptTokens})})
}

func (w *messageWriter) Delta(_ *serving.Events, choice int, delta engine.Delta) error {
	return w.add(choice, delta)
}

func (w *messageWriter) KeepAlive(*serving.Events) { w.send("ping") }

func (w *messageWriter) End(_ *serving.Events, usage serving.Usage) {
	w.send("message_delta", member{"delta", w.ending(usage)}, member{"usage", counts(usage)}, member{"context_management", nil})
	w.send("message_stop")
}

func (w *messageWriter) Fail(events *serving.Events, err *serving.Error) {
	events.Send("error", errorBody(err))
}

func (w *messageWriter) add(_ int, delta engine.Delta) error {
	if err := w.held.Add(w.keptBytes(delta)); err != nil {
		return err
	}
	if w.maxTokens > 0 {
		w.blocks.Add(delta)
	}
	if s := delta.Summary; s != nil {
		w.finish, w.stopString = s.FinishReason, s.StopString
	}
	return nil
}

// keptBytes is how much of a delta is not sent at once.
func (w *messageWriter) keptBytes(delta engine.Delta) int {
	size := serving.CallBytes(delta.ToolCalls)
	if w.events == nil {
		size += len(delta.Text) + len(delta.Reasoning)
	}
	if w.omitThinking {
		size += 3 * len(delta.Reasoning) // the text, and its base64 in the signature
	}
	return size
}

func (w *messageWriter) Open(block serving.Block) {
	if w.block = block; block.Kind == serving.CallBlock {
		w.block.ID = toolUseID(block.ID)
	}
	w.send("content_block_start", member{"index", w.index}, member{"content_block", w.format("", "")})
}

// Extend holds a call's arguments back until they are whole, since clients fail on input that is not JSON.
func (w *messageWriter) Extend(piece string) {
	switch kind := w.block.Kind; {
	case w.events != nil && kind == serving.TextBlock:
		w.sendDelta("text_delta", "text", piece)
	case w.events != nil && kind == serving.ReasoningBlock && !w.omitThinking:
		w.sendDelta("thinking_delta", "thinking", piece)
	default:
		w.unsent.WriteString(piece)
	}
}

func (w *messageWriter) Close(bool) {
	text, signature := w.unsent.String(), serving.Opaque("") // clients drop thinking that has no signature
	w.unsent.Reset()
	switch w.block.Kind {
	case serving.ReasoningBlock:
		if w.omitThinking {
			text, signature = "", serving.Opaque(text)
		}
		w.sendDelta("signature_delta", "signature", signature)
	case serving.CallBlock:
		w.sendDelta("input_json_delta", "partial_json", callInput(text))
	}
	if w.send("content_block_stop", member{"index", w.index}); w.events == nil {
		w.content = append(w.content, w.format(text, signature))
	}
	w.index++
}

// format returns the open block with this text, which for a call is its arguments.
func (w *messageWriter) format(text, signature string) members {
	switch w.block.Kind {
	case serving.ReasoningBlock:
		return members{{"type", "thinking"}, {"thinking", text}, {"signature", signature}}
	case serving.TextBlock:
		// Anthropic's specification requires citations, and version 6 of the AI SDK refuses a null there.
		return members{{"type", "text"}, {"text", text}, {"citations", []any{}}}
	}
	return members{
		{"type", "tool_use"}, {"id", w.block.ID}, {"name", w.block.Name}, {"input", json.RawMessage(callInput(text))},
		{"caller", members{{"type", "direct"}}},
	}
}

func (w *messageWriter) sendDelta(kind, field, text string) {
	w.send("content_block_delta", member{"index", w.index}, member{"delta", members{{"type", kind}, {field, text}}})
}

func (w *messageWriter) send(name string, fields ...member) {
	if w.events != nil {
		w.events.Send(name, append(members{{"type", name}}, fields...))
	}
}

func (w *messageWriter) message(ending members, usage serving.Usage) members {
	return append(members{
		{"id", w.id}, {"type", "message"}, {"role", "assistant"}, {"model", w.model},
		{"content", serving.List(len(w.content), func(i int) any { return w.content[i] })},
		{"usage", append(counts(usage), members{{"cache_creation", nil}, {"inference_geo", nil}, {"service_tier", nil}, {"speed", nil}}...)},
		{"context_management", nil}, {"diagnostics", nil},
	}, ending...)
}

func (w *messageWriter) ending(usage serving.Usage) members {
	switch cut := w.finish == speculative.FinishLength; {
	case w.maxTokens == 0, cut && usage.Output >= w.maxTokens:
		return ending("max_tokens", nil)
	case cut:
		return ending("model_context_window_exceeded", nil)
	case w.blocks.HasCalls():
		return ending("tool_use", nil)
	case w.stopString != "":
		return ending("stop_sequence", w.stopString)
	}
	return ending("end_turn", nil)
}

func ending(reason, sequence any) members {
	return members{{"stop_reason", reason}, {"stop_sequence", sequence}, {"stop_details", nil}, {"container", nil}}
}

// counts leaves reused tokens out of input_tokens, as Anthropic does.
func counts(u serving.Usage) members {
	return members{
		{"input_tokens", u.Prompt - u.Stats.Reused}, {"cache_read_input_tokens", u.Stats.Reused}, {"cache_creation_input_tokens", 0},
		{"output_tokens", u.Output}, {"output_tokens_details", members{{"thinking_tokens", min(u.Reasoning, u.Output)}}}, {"server_tool_use", nil},
	}
}
