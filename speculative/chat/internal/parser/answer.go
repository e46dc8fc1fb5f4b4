package parser

import (
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// answer is the sink outside reasoning. It collects a Parser's output. It drops the white space around arguments
// and after a call, and what the format puts around reasoning and before a call.
type answer struct {
	reasoning, content, latestArguments trimmer
	// deltas are not yet taken. The arguments of the last are still in latestArguments.
	deltas []ToolCallDelta
	calls  int
	// endsInCall is true until content follows the latest call.
	endsInCall bool
	// ids is loaded at the first call, since that reads the whole conversation.
	ids func() callIDs
	// seen counts the tokens so far, and reasoned those up to the last that is known to be reasoning.
	seen, reasoned int
	// counted is true once reasoned is final, though more reasoning may come.
	counted bool
}

// countReasoning counts all the tokens so far as reasoning.
func (a *answer) countReasoning() {
	if !a.counted {
		a.reasoned = a.seen
	}
}

func (a *answer) take() Output {
	a.takeArguments()
	out := Output{Reasoning: a.reasoning.take(), Content: a.content.take(), ToolCalls: a.deltas}
	a.deltas = nil
	return out
}

func (a *answer) takeArguments() {
	text := a.latestArguments.take()
	if text == "" {
		return
	}
	if len(a.deltas) == 0 {
		a.deltas = []ToolCallDelta{{Index: a.calls - 1}}
	}
	a.deltas[len(a.deltas)-1].Arguments = text
}

func (a *answer) text(text string) {
	a.content.add(text)
	a.endsInCall = a.endsInCall && isSpace(text)
}

func (a *answer) beginCall(id, name string) {
	assign := a.ids()
	a.takeArguments()
	a.deltas = append(a.deltas, ToolCallDelta{Index: a.calls, ID: assign(id, name), Name: name})
	a.calls++
	a.latestArguments = trimmer{skip: pyjson.Space, hold: pyjson.Space}
	a.content.skip, a.endsInCall = pyjson.Space, true
}

func (a *answer) source(string)         {}
func (a *answer) arguments(text string) { a.latestArguments.add(text) }
func (a *answer) leftover(text string)  { a.text(text) }
func (a *answer) brokenOff()            {}

// flush keeps the white space at the end of the content, unless it led to a call.
func (a *answer) flush() {
	if !a.endsInCall {
		a.content.release()
	}
}

// trimmer trims a text that arrives in pieces.
type trimmer struct {
	// The characters of skip are dropped until another comes.
	skip string
	// The characters of hold wait in held until another comes.
	hold        string
	held, ready []byte
}

func (t *trimmer) add(text string) {
	if text = strings.TrimLeft(text, t.skip); text == "" {
		return
	}
	t.skip = ""
	body := strings.TrimRight(text, t.hold)
	if body != "" {
		t.release()
		t.ready = append(t.ready, body...)
	}
	t.held = append(t.held, text[len(body):]...)
}

func (t *trimmer) release() { t.ready, t.held = append(t.ready, t.held...), t.held[:0] }

func (t *trimmer) take() string { return drain(&t.ready) }

// drain empties a buffer, and returns what it held.
func drain(buffer *[]byte) string {
	text := string(*buffer)
	*buffer = (*buffer)[:0]
	return text
}
