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

// ErrIncomplete is the error of [ChatAs] for an answer that MaxTokens or the context cut off.
var ErrIncomplete = errors.New("the answer is incomplete")

// ChatAs returns the assistant's answer to a conversation as a value of type T, which is usually a struct.
//
// It infers a JSON Schema from T, as github.com/google/jsonschema-go does, and forces the answer to match it.
// The model writes the fields in their order in the struct. A field is required unless its json tag has
// omitempty or omitzero. The schema is appended to the last user message, so the model sees each field's
// jsonschema tag as its description.
//
// These tags set the JSON Schema keywords of the same names: enum, pattern, format, minLength, maxLength, minimum,
// maximum, minItems and maxItems. Commas separate the values of an enum. On a slice, the tags for strings and
// numbers apply to its items.
//
//	Moods []string `json:"moods" enum:"happy,sad" maxItems:"2"`
//
// Some types have no schema, such as recursive ones and those with their own UnmarshalJSON. The error then
// matches both [speculative.ErrInvalid] and [errors.ErrUnsupported].
//
// If req has a Grammar, that replaces the inferred schema, and the messages are not changed. Use this for what
// the tags cannot express. The grammar must give JSON. Any tools stay in the prompt, but are not called. req
// cannot have Stop, IgnoreEnd or a required tool.
//
// An answer that was cut off gives [ErrIncomplete]. With any error, the value is zero.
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
	case !json.Valid([]byte(answer.Content)):
		return invalid(errors.New("the request's grammar gave text that is not JSON; use Chat for such a grammar"))
	}
	if err := json.Unmarshal([]byte(answer.Content), pointer); err != nil {
		return fmt.Errorf("the answer does not fit %v (%w)", t, err)
	}
	return nil
}

// withInstruction appends text to the last user message. That keeps the earlier messages reusable as a prefix,
// and lets the template keep its default system prompt.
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
	if len(messages) == 0 { // Chat reports this error
		return nil
	}
	return append(messages, chat.Message{Role: "user", Content: text})
}
