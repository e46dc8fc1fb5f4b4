package template

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// What a template has no place for is written into its messages as text: tools into the system
// prompt, calls into the assistant's turns, and results into the user's.

// The wording was tuned on SmolLM2-360M-Instruct. Without the examples, it seldom calls a tool unless it must.
// Without the advice, it answers a result with the same call again, or imitates a banned call. The advice against
// calls does not say what form the answer takes, since the content may have a grammar. The advice after a result
// has to say so, or the model usually repeats its call.
const (
	toolsIntroduction = "You can call these functions:\n"
	callInstructions  = "\nWhen one of them can help, call it like this:\n%s\n\nExamples, with other functions:\n" +
		"User: What time is it in Lima?\nAssistant: %s\nUser: What is 12 times 34?\nAssistant: %s"
	resultText   = "The result of %s is:\n"
	resultAdvice = "If that is enough, answer my question in a sentence."
	noCallAdvice = "Answer from what you know, without calling a function."
)

// lacksFormat reports whether the template shows the model no way to call tools.
func (d *dialect) lacksFormat() bool { return d.answers.Calls == nil && !d.printsTools }

// fillIn returns a conversation and tools of which the template drops nothing. Only the markers that
// it adds are sealed.
func (t *Template) fillIn(messages []message.Message, opts Options) ([]message.Message, []message.Tool, error) {
	d, tools := &t.dialect, opts.Tools
	format := cmp.Or(d.answers.Calls, parser.FallbackFormat())
	// Calls and results must be in the form that the system prompt describes.
	taught := d.lacksFormat() && len(tools) > 0
	hasCalls := slices.ContainsFunc(messages, func(m message.Message) bool { return len(m.ToolCalls) > 0 })
	if hasCalls && t.toolsFault != nil {
		return nil, nil, t.toolsFault
	}
	if taught || d.dropsResults || d.lacksFormat() && hasCalls && !d.printsCalls {
		messages = withResultsAsText(messages)
	}
	if hasCalls && (taught || !d.printsCalls) && format.WriteCalls != nil {
		messages = t.withCallsAsText(messages, format)
	}
	// This comes last, so that the prompt shares its prefix with those that allow calls.
	if last := len(messages) - 1; taught && opts.ToolChoice.Mode == message.ToolsNone && messages[last].Role == "user" {
		messages = slices.Clone(messages)
		setContent(&messages[last], contentOf(messages[last]), plain(noCallAdvice))
	}
	if d.printsTools || len(tools) == 0 {
		return messages, tools, nil
	}
	declarations, err := t.declare(tools, format)
	if err != nil {
		return nil, nil, err
	}
	return d.withInstructions(messages, declarations), nil, nil
}

func (t *Template) declare(tools []message.Tool, format *parser.Format) (string, error) {
	var text strings.Builder
	var count pyjinja.ValueCount
	text.WriteString(toolsIntroduction)
	for _, tool := range tools {
		tool.Strict = nil
		line, err := count.Marshal(declaration(tool))
		if err != nil {
			return "", err
		}
		if text.Write(line); text.Len() > pyjinja.MaxPrintedBytes {
			return "", pyjinja.ErrPrintedTooMuch
		}
	}
	if format.WriteCalls != nil {
		example := func(name, arguments string) string {
			return format.WriteCalls([]message.ToolCall{{Name: name, Arguments: arguments}}, t.seal.Apply)
		}
		fmt.Fprintf(&text, callInstructions, example("function_name", `{"parameter": "value"}`),
			example("get_time", `{"city": "Lima"}`), example("multiply", `{"x": 12, "y": 34}`))
	}
	return text.String(), nil
}

// withInstructions adds text to the system prompt or, if the template takes none, before the first message.
func (d *dialect) withInstructions(messages []message.Message, text string) []message.Message {
	first := messages[0]
	switch {
	case first.Role == "system":
		setContent(&first, contentOf(first), plain(text))
	case d.takesSystem:
		return slices.Concat([]message.Message{{Role: "system", Content: text}}, messages)
	default:
		setContent(&first, plain(text), contentOf(first))
	}
	return slices.Concat([]message.Message{first}, messages[1:])
}

func (t *Template) withCallsAsText(messages []message.Message, format *parser.Format) []message.Message {
	if format.RenameCalls != nil {
		messages = format.RenameCalls(messages, false)
	}
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		if len(m.ToolCalls) == 0 {
			continue
		}
		calls := slices.Clone(m.ToolCalls)
		for j := range calls {
			calls[j].Arguments = argumentText(calls[j].Arguments)
		}
		setContent(m, contentOf(*m), plain(format.WriteCalls(calls, t.seal.Apply)))
		m.ToolCalls = nil
	}
	return messages
}

// withResultsAsText makes one turn of each run of results and of a user's message that follows it,
// since some templates insist that the user and the assistant take turns.
func withResultsAsText(messages []message.Message) (written []message.Message) {
	var run []paragraph
	// unanswered has the names of the latest calls by id. Some clients give every call the same id, or none.
	var unanswered map[string][]string
	for i, m := range messages {
		switch {
		case m.Role == "tool":
			name := cmp.Or(m.Name, "the call")
			if names := unanswered[m.ToolCallID]; len(names) > 0 {
				name, unanswered[m.ToolCallID] = names[0], names[1:]
			}
			run = append(run, append(plain(fmt.Sprintf(resultText, name)), contentOf(m)...))
			if next := messages[i+1:]; len(next) > 0 && (next[0].Role == "tool" || next[0].Role == "user") {
				continue
			}
			m = message.Message{Role: "user"}
			setContent(&m, append(run, plain(resultAdvice))...)
		case len(run) > 0:
			setContent(&m, append(run, contentOf(m))...)
		case len(m.ToolCalls) > 0:
			unanswered = map[string][]string{}
			for _, call := range m.ToolCalls {
				unanswered[call.ID] = append(unanswered[call.ID], call.Name)
			}
		}
		written, run = append(written, m), nil
	}
	return written
}

// A paragraph is texts and images with nothing between them.
type paragraph []message.Part

func plain(text string) paragraph {
	if text == "" {
		return nil
	}
	return paragraph{{Text: text}}
}

func contentOf(m message.Message) paragraph {
	if m.HasImage() {
		return m.Parts
	}
	return plain(textOf(m))
}

// setContent replaces a message's content by paragraphs. It is a list only if it has an image.
func setContent(m *message.Message, paragraphs ...paragraph) {
	var parts []message.Part
	var text strings.Builder
	for i, p := range slices.DeleteFunc(paragraphs, func(p paragraph) bool { return len(p) == 0 }) {
		if i > 0 {
			text.WriteString("\n\n")
		}
		for _, part := range p {
			if text.WriteString(part.Text); part.IsImage() {
				parts = append(append(parts, plain(text.String())...), part)
				text.Reset()
			}
		}
	}
	if m.Content, m.Parts = text.String(), nil; len(parts) > 0 {
		m.Content, m.Parts = "", append(parts, plain(text.String())...)
	}
}
