package serving

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
)

// A Transcript builds a conversation for an API that sends an assistant's turn in several pieces.
// The pieces join to the message that a chat completion would have. The zero value is ready to use.
type Transcript struct {
	messages []chat.Message
	// reminders has the indexes of the messages that Expire drops.
	reminders []int

	// The assistant's turn so far.
	open            bool
	reasoning, text strings.Builder
	calls           []chat.ToolCall
}

// Add ends the assistant's turn, and adds a message of another role with these texts as its content.
func (t *Transcript) Add(m chat.Message, texts ...string) {
	var parts []chat.Part
	for _, text := range texts {
		parts = append(parts, chat.Part{Text: text})
	}
	t.AddParts(m, parts)
}

// AddParts is Add for content that may have images.
func (t *Transcript) AddParts(m chat.Message, parts []chat.Part) {
	t.endTurn()
	if len(parts) == 1 && parts[0].Image == nil {
		m.Content = parts[0].Text
	} else {
		m.Parts = parts
	}
	t.messages = append(t.messages, m)
}

// Remind adds a system message that lasts only until Expire.
func (t *Transcript) Remind(texts ...string) {
	t.Add(chat.Message{Role: "system"}, texts...)
	t.reminders = append(t.reminders, len(t.messages)-1)
}

// Expire drops the messages of Remind.
func (t *Transcript) Expire() {
	if len(t.reminders) == 0 {
		return
	}
	first := t.reminders[0]
	for _, place := range t.reminders {
		t.messages[place].Role = ""
	}
	kept := slices.DeleteFunc(t.messages[first:], func(m chat.Message) bool { return m.Role == "" })
	t.messages, t.reminders = t.messages[:first+len(kept)], nil
}

// Reason adds to the reasoning of the assistant's turn.
func (t *Transcript) Reason(text string) {
	t.open = t.open || text != ""
	t.reasoning.WriteString(text)
}

// Say adds to the text of the assistant's turn.
func (t *Transcript) Say(text string) {
	t.open = true
	t.text.WriteString(text)
}

// Call adds a call to the assistant's turn.
func (t *Transcript) Call(call chat.ToolCall) { t.open, t.calls = true, append(t.calls, call) }

// EndAnswer ends the assistant's turn if it has text and no calls. One with calls lasts until their results.
func (t *Transcript) EndAnswer() {
	if t.text.Len() > 0 && len(t.calls) == 0 {
		t.endTurn()
	}
}

// Messages ends the assistant's turn, and returns the conversation.
func (t *Transcript) Messages() []chat.Message {
	t.endTurn()
	return t.messages
}

func (t *Transcript) endTurn() {
	if t.open {
		turn := chat.Message{Role: "assistant", Reasoning: t.reasoning.String(), Content: t.text.String(), ToolCalls: t.calls}
		*t = Transcript{messages: append(t.messages, turn), reminders: t.reminders}
	}
}
