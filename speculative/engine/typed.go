package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// ErrIncomplete reports an answer to [ChatAs] that ended before its value did.
var ErrIncomplete = errors.New("the answer is incomplete")

// ChatAs returns the assistant's next turn as a value of type T, which is usually a struct.
//
// The answer is held to T's JSON Schema, as github.com/google/jsonschema-go infers it. Fields come in
// their order, and are required unless they have omitempty or omitzero. The model is shown the schema
// after the last user message, so it sees each field's jsonschema tag as its description. For a type
// that has no schema, such as a recursive one or one with its own UnmarshalJSON, the error wraps
// [speculative.ErrInvalid] and [errors.ErrUnsupported].
//
// If req has a Grammar, as for an enum, it takes the place of that schema, and the messages stay as they
// are. Tools stay in the prompt, but are not called.
//
// With an error, the value is zero. An answer that was cut off gives [ErrIncomplete].
func ChatAs[T any](ctx context.Context, e *Engine, messages []chat.Message, req Request) (T, error) {
	var value T
	if err := e.chatInto(ctx, messages, req, &value); err != nil {
		return *new(T), err
	}
	return value, nil
}

func (e *Engine) chatInto(ctx context.Context, messages []chat.Message, req Request, pointer any) error {
	t := reflect.TypeOf(pointer).Elem()
	switch choice := req.Template.ToolChoice; {
	case e == nil:
		return errZeroEngine
	case len(req.Stop) > 0 || req.IgnoreEnd || choice.Mode == chat.ToolsRequired || choice.Name != "":
		return invalid(errors.New("ChatAs cannot have Stop, IgnoreEnd or a required tool, since the answer is one whole value"))
	}
	req.Template.ToolChoice = chat.ToolChoice{Mode: chat.ToolsNone}
	if req.Grammar == nil {
		schema, err := schemaOf(t)
		if err == nil {
			req.Grammar, err = grammar.Schema(schema)
		}
		if err != nil {
			return invalid(fmt.Errorf("%v has no schema that can be used: %w", t, err))
		}
		messages = withInstruction(messages, "Answer in JSON that follows this schema: "+string(schema))
	}

	answer, summary, err := Collect(e.Chat(ctx, messages, req))
	switch {
	case err != nil:
		return err
	case summary.FinishReason == speculative.FinishLength:
		return fmt.Errorf("%w, since it reached the limit on its tokens, or filled the context", ErrIncomplete)
	}
	if err := json.Unmarshal([]byte(answer.Content), pointer); err != nil {
		return fmt.Errorf("the answer does not fit %v (%w)", t, err)
	}
	return nil
}

// withInstruction adds to the last user message, so that what comes before it can still be reused,
// and the template keeps its own system prompt.
func withInstruction(messages []chat.Message, text string) []chat.Message {
	messages = slices.Clone(messages)
	for i, m := range slices.Backward(messages) {
		if m.Role != "user" {
			continue
		}
		if len(m.Parts) > 0 {
			messages[i].Parts = append(slices.Clip(m.Parts), chat.Part{Text: "\n\n" + text})
		} else {
			messages[i].Content += "\n\n" + text
		}
		return messages
	}
	if len(messages) == 0 { // which Chat refuses
		return nil
	}
	return append(messages, chat.Message{Role: "user", Content: text})
}
