// Package message holds a conversation as the template and the parser see it. The types of the same
// names in package chat document the fields.
package message

import (
	"bytes"
	"encoding/json"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// A Message is one turn of a conversation.
type Message struct {
	Role, Content, Name, Reasoning, ToolCallID string
	// Parts are the texts of a content that is a list.
	Parts     []string
	ToolCalls []ToolCall
}

// A ToolCall is a call that the assistant made.
type ToolCall struct{ ID, Name, Arguments string }

// A Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	Parameters        json.RawMessage
	Strict            *bool
}

// A ToolChoice says which calls an answer may have.
type ToolChoice struct {
	None, Required, OneCall bool
	// Name, if set, is the only tool that may be called.
	Name string
}

// Schema returns the parameters, or nil if they are empty or null.
func (t Tool) Schema() json.RawMessage {
	if schema := bytes.Trim(t.Parameters, pyjson.Space); len(schema) > 0 && string(schema) != "null" {
		return schema
	}
	return nil
}
