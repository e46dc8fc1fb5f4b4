package chat

import (
	"encoding/json"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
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

// A Part is one piece of a message's content: a text or an image.
type Part struct {
	Text string
	// Image is a PNG, JPEG, WebP or GIF file. [Template.Encode] gives the template's own text for it,
	// which has one placeholder token however large the image is.
	Image []byte `json:",omitempty"`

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
	// Strict holds the arguments to Parameters, which must then be a schema that can be enforced.
	// It is shown to the model where the template prints tools as JSON.
	Strict *bool
}

// A ToolChoice says which calls an answer may have. The zero value leaves them to the model.
//
// It does not change the prompt, whose prefix can so be reused. Kimi K3's says at its end if calls are
// required or banned. And [ToolsNone] adds a sentence to the user's last message if the template has no tools, and leaves
// the tools out if the template has calls of an unknown format.
type ToolChoice struct {
	Mode ToolMode
	// Name, if set, is the only tool that may be called. It implies [ToolsRequired].
	Name string
	// OneCall allows at most one call.
	OneCall bool
}

// A ToolMode says whether an answer has calls.
type ToolMode int

const (
	// ToolsAuto lets the model write text, calls or both.
	ToolsAuto ToolMode = iota
	// ToolsNone lets it write no call.
	ToolsNone
	// ToolsRequired lets it write only calls, and at least one.
	ToolsRequired
)

func (m Message) internal() message.Message {
	return message.Message{
		Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID,
		Parts:     convert(m.Parts, func(p Part) message.Part { return message.Part{Text: p.Text, Image: p.Image} }),
		ToolCalls: convert(m.ToolCalls, func(c ToolCall) message.ToolCall { return message.ToolCall(c) }),
	}
}

func (t Tool) internal() message.Tool { return message.Tool(t) }

func (c ToolChoice) internal() message.ToolChoice {
	return message.ToolChoice{Mode: message.ToolMode(c.Mode), Name: c.Name, OneCall: c.OneCall}
}

// convert returns nil for an empty list.
func convert[From, To any](list []From, each func(From) To) []To {
	converted := slices.Grow([]To(nil), len(list))
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}
