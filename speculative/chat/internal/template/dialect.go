package template

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// A dialect is what a template can express, and so what its model writes. Templates do not declare this, so it is
// learned by rendering small conversations.
type dialect struct {
	answers parser.Syntax

	// switches are the variables that turn thinking on and off. With none, alwaysThinks decides.
	switches     []string
	alwaysThinks bool
	// efforts are the words that the template takes as its reasoning_effort, from the least to the most.
	efforts []string

	// takesParts holds the roles whose content may be a list of parts.
	takesParts  map[string]bool
	takesSystem bool
	// These say whether a system message may follow other messages, and other system messages.
	takesLateSystem, takesSecondSystem bool
	takesDeveloper                     bool
	// readsThinking is true if a message's reasoning is printed only from a field of that name.
	readsThinking bool
	// isHarmony is true if messages are printed in gpt-oss's format.
	isHarmony bool

	printsTools, wantsTypeScript bool
	printsCalls, printsCallIDs   bool
	// callsLackContent is true if calls are printed only where the content is none.
	callsLackContent bool
	dropsResults     bool
	// dropsLaterCalls is true if only the first call of a message is printed.
	dropsLaterCalls bool
	// These say whether the template fails on a tool without a description, or without parameters.
	needsDescription, needsParameters bool

	// These say whether a call's arguments are printed when they are a string, and if so unchanged.
	printsTextArguments, keepsTextArguments bool
}

// A probe renders a template. It returns nothing where the template refuses its input.
type probe func(variables map[string]any) string

var probeQuestion = templateMessage{Role: "user", Content: "a"}

func learnDialect(source string, render probe) dialect {
	var d dialect
	d.learnThinking(source, render)
	d.learnParts(render)
	d.learnSystem(render)
	d.learnTools(source, render)
	d.learnToolFields(render)
	d.learnReasoningField(render)
	d.learnHarmony(render)
	return d
}

func (d *dialect) learnThinking(source string, render probe) {
	messages := []templateMessage{probeQuestion}
	for _, name := range thinkingSwitches() {
		with := func(on bool) string { return render(map[string]any{"messages": messages, name: on}) }
		if strings.Contains(source, name) && with(true) != with(false) {
			d.switches = append(d.switches, name)
		}
	}
	for _, word := range efforts() {
		if strings.Contains(source, effortVariable) && render(map[string]any{"messages": messages, effortVariable: word}) != "" {
			d.efforts = append(d.efforts, word)
		}
	}
	d.answers.Reasons = strings.Contains(source, tokenizer.ThinkBegin) || strings.Contains(source, tokenizer.ThinkEnd)
	prompt := strings.TrimSpace(render(map[string]any{"messages": messages}))
	d.alwaysThinks = d.answers.Reasons && len(d.switches) == 0 && !strings.HasSuffix(prompt, tokenizer.ThinkEnd)
}

// learnSections is for a format whose reasoning has no <think>, and so shows only in its other markers.
func (d *dialect) learnSections(tokens *tokenizer.Tokenizer) {
	if d.answers = d.answers.Within(tokens); d.answers.HasSections() {
		d.alwaysThinks = len(d.switches) == 0
	}
}

func (d *dialect) learnSystem(render probe) {
	const text = "probe_system"
	// takes is true if the template prints some of these conversations, and each of those with every text.
	takes := func(texts int, conversations ...[]templateMessage) (some bool) {
		for _, messages := range conversations {
			prompt := render(map[string]any{"messages": messages})
			if some = some || prompt != ""; prompt != "" && strings.Count(prompt, text) < texts {
				return false
			}
		}
		return some
	}
	type chat = []templateMessage
	system, developer := templateMessage{Role: "system", Content: text}, templateMessage{Role: "developer", Content: text}
	question, answer := probeQuestion, templateMessage{Role: "assistant", Content: "b"}
	second := templateMessage{Role: "system", Content: text + "2"}
	d.takesSystem = takes(1, chat{system, question})
	d.takesLateSystem = takes(1, chat{question, system}, chat{question, answer, system, question})
	d.takesSecondSystem = takes(2, chat{system, second, question}, chat{system, question, second})
	d.takesDeveloper = takes(1, chat{developer, question}, chat{question, answer, developer, question})
}

// learnReasoningField looks at a last turn, whose reasoning templates keep if they keep any.
func (d *dialect) learnReasoningField(render probe) {
	const usual, other = "probe_usual", "probe_other"
	prints := func(m templateMessage, text string) bool {
		m.Role, m.Content = "assistant", "b"
		return strings.Contains(render(map[string]any{"messages": []templateMessage{probeQuestion, m}, "add_generation_prompt": false}), text)
	}
	d.readsThinking = prints(templateMessage{Thinking: other}, other) && !prints(templateMessage{Reasoning: usual, ReasoningContent: usual}, usual)
}

// learnToolFields finds the optional fields of a tool that the template cannot do without.
func (d *dialect) learnToolFields(render probe) {
	fails := func(f declaredFunction) bool {
		return render(map[string]any{"tools": []templateTool{{"function", f}}, "messages": []templateMessage{probeQuestion}}) == ""
	}
	d.needsDescription = fails(declaredFunction{Name: "f", Parameters: json.RawMessage(noParameters)})
	d.needsParameters = fails(declaredFunction{Name: "f", Description: new("a")})
}

// learnParts finds the roles for which the template prints the texts of a list, and not the list itself.
func (d *dialect) learnParts(render probe) {
	const first, second, id = "probe_first", "probe_second", "probe6789"
	call := templateMessage{Role: "assistant", Content: "", ToolCalls: []templateCall{newTemplateCall(id, "f", json.RawMessage("{}"))}}
	d.takesParts = map[string]bool{}
	for role, around := range map[string]struct{ before, after []templateMessage }{
		"system":    {after: []templateMessage{probeQuestion}},
		"user":      {},
		"assistant": {before: []templateMessage{probeQuestion}, after: []templateMessage{probeQuestion}},
		"tool":      {before: []templateMessage{probeQuestion, call}},
	} {
		with := func(content any) string {
			turn := []templateMessage{{Role: role, Content: content, ToolCallID: id}}
			return render(map[string]any{"messages": slices.Concat(around.before, turn, around.after)})
		}
		both := with(templateParts(first, second))
		d.takesParts[role] = strings.Contains(both, first) && strings.Contains(both, second) && with(templateParts(first)) == with(first)
	}
}

func (d *dialect) learnTools(source string, render probe) {
	const (
		declared, called = "probe_declared", "probe_called"
		second           = "probe_second"
		id               = "probe6789" // some templates insist on nine letters or digits
		value, result    = "probe_value", "probe_result"
		arguments        = `{"a":"` + value + `"}`
	)
	schema := json.RawMessage(`{"type":"object","properties":{"a":{"type":"string","description":"a"}},"required":["a"]}`)
	tools := templateTools([]message.Tool{{Name: declared, Description: "a", Parameters: schema}})
	withCall := func(content, arguments any, answeredID string, others ...templateCall) string {
		return render(map[string]any{"tools": tools, "messages": []templateMessage{
			probeQuestion,
			{Role: "assistant", Content: content, ToolCalls: append([]templateCall{newTemplateCall(id, called, arguments)}, others...)},
			{Role: "tool", Content: result, ToolCallID: answeredID},
		}})
	}

	opening := render(map[string]any{"tools": tools, "messages": []templateMessage{probeQuestion}})
	d.printsTools = strings.Contains(opening, declared)
	d.wantsTypeScript = strings.Contains(source, typeScriptVariable)

	asObject, asText := withCall("", json.RawMessage(arguments), "probe0000"), withCall("", arguments, id)
	if alone := withCall(nil, arguments, id); strings.Contains(alone, value) && !strings.Contains(asObject+asText, value) {
		d.callsLackContent, asText = true, alone
	}
	history := asObject + asText
	// Kimi's later templates print a call's id and arguments, but not its name.
	d.printsCalls = strings.Contains(history, called) || strings.Contains(history, value)
	d.printsCallIDs = strings.Contains(asObject, id)
	d.dropsResults = history != "" && !strings.Contains(history, result)
	two := withCall("", json.RawMessage("{}"), id, newTemplateCall("probe1111", second, json.RawMessage("{}")))
	d.dropsLaterCalls = strings.Contains(two, called) && !strings.Contains(two, second)
	d.printsTextArguments = strings.Contains(asText, value)
	d.keepsTextArguments = strings.Contains(asText, arguments)
	d.answers.Calls = parser.FindFormat(opening, history)
}
