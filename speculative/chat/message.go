package chat

import (
	"encoding/json"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// A Message is one turn of a conversation. Markers in any of its fields are plain text.
//
// Some templates, such as Qwen3.5's, accept only one system message, at the start. For those, the system messages
// at the start are joined, and a later one becomes user text in the same place. The role "developer" becomes
// "system" for a template that does not know it.
type Message struct {
	// Role is required. It is usually "system", "user", "assistant" or "tool". Any other role goes to the
	// template as it is, and is an error if the template would leave the message out.
	Role string
	// Content is the text of the message.
	Content string
	// Parts is the content as a list, for a message without Content. A template that takes lists joins the parts in
	// its own way. For any other, the texts that are not empty are joined with line breaks.
	Parts []Part
	// Name is the name of the speaker, for templates that print one.
	Name string
	// Reasoning is what the assistant thought before it answered. The template decides which turns keep theirs; see
	// [TemplateOptions.KeepReasoning].
	Reasoning string
	// ToolCallID is the ID of the call that a message with the role "tool" answers.
	ToolCallID string
	// ToolCalls are the calls of an assistant's message. Llama's template refuses a message with more than one. The
	// templates of Llama, DeepSeek-V3, R1-Distill and older Mistral models drop the Content beside them.
	ToolCalls []ToolCall
}

// A Part is one piece of a message's content: a text or an image.
type Part struct {
	// Text is the text of a part that has no Image.
	Text string
	// Image holds the bytes of a PNG, JPEG, WebP or GIF file. [Template.Encode] writes one placeholder token for
	// it, which the engine repeats as often as the image needs.
	Image []byte `json:",omitempty"`

	_ [0]func() // no ==, so that fields of any type can be added
}

// A ToolCall is a call that the assistant made.
type ToolCall struct {
	// ID pairs the call with the message that has its result. The ID of a new call is unique only within its
	// conversation, since the same request always gives the same one.
	ID string
	// Name is the name of the tool.
	Name string
	// Arguments is JSON text, or whatever the model wrote instead. An empty string means {}.
	Arguments string
}

// A Tool is a function that the model may call. Markers in any of its fields are plain text.
//
// The engine makes every call name a declared tool and have a JSON object as its arguments. [Constraint] gives the
// rules.
type Tool struct {
	// Name is required. It is an error if the model's format for calls cannot write it.
	Name string
	// Description tells the model what the tool does.
	Description string
	// Parameters is the JSON Schema of the arguments, or empty. The template sees its keys in this order.
	Parameters json.RawMessage
	// Strict makes the arguments follow Parameters. It is then an error if that schema cannot be enforced, or if
	// another tool has the same name. A strict tool without Parameters takes no arguments.
	//
	// Qwen3-Coder and Qwen3.5 write each argument separately. For them, a strict schema cannot relate one property
	// to another, and a string cannot have a line that begins with </parameter>.
	Strict *bool
}

// A ToolChoice says which calls an answer may have. The zero value leaves that to the model.
//
// The choice usually does not change the prompt, so the cached prefix can be reused. There are three exceptions.
// Kimi K3's prompt ends by saying that calls are required or banned. If the template has no tools of its own,
// [ToolsNone] adds a sentence to the last user message. If the template's format for calls is unknown, ToolsNone
// leaves the tools out.
type ToolChoice struct {
	// Mode says whether the answer may, must or must not have calls.
	Mode ToolMode
	// Name, if set, is the only tool that may be called. It implies [ToolsRequired].
	Name string
	// OneCall allows at most one call, like OpenAI's parallel_tool_calls set to false.
	OneCall bool
}

// A ToolMode says whether an answer has calls.
type ToolMode int

const (
	// ToolsAuto lets the model write text, calls or both. If the content has a grammar, the answer has either calls
	// or content.
	ToolsAuto ToolMode = iota
	// ToolsNone bans calls. A model that has no token for its call marker, such as Granite 3.1 or SmolLM2, then
	// cannot begin its answer with "<".
	ToolsNone
	// ToolsRequired makes the model write at least one call, and no content.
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
