package chat

import "strings"

// answer collects a Parser's output, without the white space that only lays out markers.
type answer struct {
	pending                       Output
	reasoning, content, arguments trimmer
	calls                         int
	// endsInCall is true until content follows the latest call.
	endsInCall bool
	// hasArguments is true once the latest call has more than white space.
	hasArguments bool
}

func (a *answer) take() Output {
	out := a.pending
	a.pending = Output{}
	return out
}

func (a *answer) addReasoning(text string) { a.pending.Reasoning += a.reasoning.pass(text) }

func (a *answer) addContent(text string) {
	if text = a.content.pass(text); text != "" {
		a.pending.Content += text
		a.endsInCall = false
	}
}

// surface keeps, as content, what stood in a call's place but is none.
func (a *answer) surface(text string) {
	if text = strings.Trim(text, jsonSpace); text != "" {
		a.addContent(text)
	}
}

func (a *answer) beginCall(id, name string) {
	a.pending.ToolCalls = append(a.pending.ToolCalls, ToolCallDelta{Index: a.calls, ID: id, Name: name})
	a.calls++
	a.arguments = trimmer{skip: jsonSpace, hold: jsonSpace}
	a.content.skip, a.endsInCall, a.hasArguments = jsonSpace, true, false
}

func (a *answer) addArguments(text string) {
	if text = a.arguments.pass(text); text == "" {
		return
	}
	if len(a.pending.ToolCalls) == 0 {
		a.pending.ToolCalls = []ToolCallDelta{{Index: a.calls - 1}}
	}
	a.pending.ToolCalls[len(a.pending.ToolCalls)-1].Arguments += text
	a.hasArguments = true
}

// completeCall gives a well-formed call without arguments the empty object.
func (a *answer) completeCall() {
	if !a.hasArguments {
		a.addArguments("{}")
	}
}

func (a *answer) flush() {
	if !a.endsInCall {
		a.pending.Content += string(a.content.held)
	}
	a.content.held = nil
}

// trimmer trims a text that arrives in pieces.
type trimmer struct {
	// The characters of skip are dropped until another comes.
	skip string
	// The characters of hold wait in held until another comes.
	hold string
	held []byte
}

// pass returns what may go out once text has arrived.
func (t *trimmer) pass(text string) string {
	if text = strings.TrimLeft(text, t.skip); text == "" {
		return ""
	}
	t.skip = ""
	body := strings.TrimRight(text, t.hold)
	tail := text[len(body):]
	if body != "" {
		body, t.held = string(t.held)+body, t.held[:0]
	}
	t.held = append(t.held, tail...)
	return body
}
