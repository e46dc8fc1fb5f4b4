package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// A Message is one turn of a conversation. Markers in any of its fields are plain text.
type Message struct {
	// Role is required, and goes to the template as it is: usually "system", "user", "assistant" or "tool".
	Role, Content string
	// Parts is the content as a list, for a message without Content. A template that takes lists
	// joins them in its own way. For any other, their texts are joined with line breaks.
	Parts []Part
	// Name is the speaker's, for templates that print one.
	Name string
	// Reasoning came before an assistant's Content. The template decides which turns keep theirs.
	Reasoning string
	// ToolCallID is the call that a message with the role "tool" answers.
	ToolCallID string
	ToolCalls  []ToolCall
}

// A Part is one piece of a message's content.
type Part struct {
	Text string

	_ [0]func() // no ==, so that fields of any type can be added
}

// A ToolCall is a call that the assistant made.
type ToolCall struct {
	ID, Name string
	// Arguments is JSON text, or whatever the model wrote instead. Empty stands for {}.
	Arguments string
}

// A Tool is a function that the model may call. Markers in any of its fields are plain text.
type Tool struct {
	Name, Description string
	// Parameters is a JSON Schema object, or empty. The template sees its keys in this order.
	Parameters json.RawMessage
	// Strict is shown to the model where the template prints tools as JSON. Nothing enforces it.
	Strict *bool
}

func checkMessages(messages []Message) error {
	if len(messages) == 0 {
		return errors.New("the conversation has no messages")
	}
	for i, m := range messages {
		fields := []field{{"role", m.Role}, {"content", m.Content}, {"name", m.Name}, {"reasoning", m.Reasoning}, {"tool call id", m.ToolCallID}}
		for _, part := range m.Parts {
			fields = append(fields, field{"content", part.Text})
		}
		if err := checkFields(fmt.Sprint("message ", i), fields...); err != nil {
			return err
		}
		if m.Role == "" {
			return fmt.Errorf("message %d has no role", i)
		}
		if m.Content != "" && len(m.Parts) > 0 {
			return fmt.Errorf("message %d has both Content and Parts", i)
		}
		if len(m.ToolCalls) > 0 && m.Role != "assistant" {
			return fmt.Errorf("message %d has tool calls, but its role is not assistant", i)
		}
		for j, call := range m.ToolCalls {
			owner := fmt.Sprintf("call %d of message %d", j, i)
			if call.Name == "" {
				return fmt.Errorf("%s has no name", owner)
			}
			err := checkFields(owner, field{"id", call.ID}, field{"name", call.Name}, field{"argument text", call.Arguments})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func checkTools(tools []Tool) error {
	for i, tool := range tools {
		owner := fmt.Sprint("tool ", i)
		if tool.Name == "" {
			return fmt.Errorf("%s has no name", owner)
		}
		schema := tool.schema()
		err := checkFields(owner, field{"name", tool.Name}, field{"description", tool.Description}, field{"schema", string(schema)})
		if err != nil {
			return err
		}
		if schema != nil && !isJSONObject(schema) {
			return fmt.Errorf("the parameters of %s are not a JSON object", owner)
		}
	}
	return nil
}

// schema returns the parameters, or nil if they are empty or null.
func (t Tool) schema() json.RawMessage {
	if schema := bytes.Trim(t.Parameters, jsonSpace); len(schema) > 0 && string(schema) != "null" {
		return schema
	}
	return nil
}

const jsonSpace = " \t\r\n"

func isJSONObject(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(text, jsonSpace), []byte("{")) && json.Valid(text)
}

type field struct{ name, text string }

func checkFields(owner string, fields ...field) error {
	for _, f := range fields {
		if err := checkUTF8(f.text); err != nil {
			return fmt.Errorf("the %s of %s %w", f.name, owner, err)
		}
	}
	return nil
}
