// Package message holds a conversation as the template and the parser see it. The types of the same
// names in package chat document the fields.
package message

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// A Message is one turn of a conversation.
type Message struct {
	Role, Content, Name, Reasoning, ToolCallID string
	Parts                                      []Part
	ToolCalls                                  []ToolCall
}

// A Part is a piece of a content that is a list.
type Part struct {
	Text  string
	Image []byte
}

// IsImage reports whether the part is an image and not a text.
func (p Part) IsImage() bool { return p.Image != nil }

// IsEmpty reports whether the part is a text without characters.
func (p Part) IsEmpty() bool { return p.Text == "" && !p.IsImage() }

// HasImage reports whether one of m's parts is an image.
func (m Message) HasImage() bool { return slices.ContainsFunc(m.Parts, Part.IsImage) }

// A Continuation says where in a message an answer begins.
type Continuation int

// An answer that continues an empty message begins as any other does.
const (
	AtStart Continuation = iota
	InReasoning
	InContent
)

// Continuation returns where an answer would continue m.
func (m Message) Continuation() Continuation {
	switch {
	case m.Content != "" || slices.ContainsFunc(m.Parts, func(p Part) bool { return !p.IsEmpty() }):
		return InContent
	case m.Reasoning != "":
		return InReasoning
	}
	return AtStart
}

// A ToolCall is a call that the assistant made.
type ToolCall struct{ ID, Name, Arguments string }

// A Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	Parameters        json.RawMessage
	Strict            *bool
}

// IsStrict reports whether Strict is set and true.
func (t Tool) IsStrict() bool { return t.Strict != nil && *t.Strict }

// A ToolChoice says which calls an answer may have.
type ToolChoice struct {
	Mode    ToolMode
	Name    string
	OneCall bool
}

// A ToolMode says whether an answer has calls.
type ToolMode int

// These are the modes of package chat.
const (
	ToolsAuto ToolMode = iota
	ToolsNone
	ToolsRequired
)

// Requires reports whether the answer must have a call.
func (c ToolChoice) Requires() bool { return c.Mode == ToolsRequired || c.Name != "" }

// Allows reports whether the answer may call a tool.
func (c ToolChoice) Allows(t Tool) bool {
	return c.Mode != ToolsNone && (c.Name == "" || c.Name == t.Name)
}

// Schema returns the parameters, or nil if they are empty or null.
func (t Tool) Schema() json.RawMessage {
	if schema := bytes.Trim(t.Parameters, pyjson.Space); len(schema) > 0 && string(schema) != "null" {
		return schema
	}
	return nil
}
