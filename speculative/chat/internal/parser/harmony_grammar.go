package parser

import (
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// mostAnalyses bounds the messages of reasoning before an answer that is not free text. A model whose
// final channel is banned might otherwise choose analysis for ever.
const mostAnalyses = 3

// harmonyCall matches one message, starting after its role. An end token follows, so there is no second call. Only
// declared tools are allowed, and so not the built-in browser and python.
func harmonyCall(tools []callable, _ int) (*grammar.Grammar, error) {
	for _, tool := range tools {
		if len(tool.name) > maxHead/2 || strings.ContainsAny(tool.name, " \t\r\n\f{") {
			return nil, unwritable("tool name", tool.name)
		}
	}
	channel := grammar.Sequence(grammar.Marker(tokenizer.HarmonyChannel), pattern(`commentary|analysis`))
	body := grammar.Sequence(optional(grammar.Either(grammar.Text(" json"), harmonyConstraint())), grammar.Marker(tokenizer.HarmonyMessage))
	recipient := func(between *grammar.Grammar) *grammar.Grammar {
		return grammar.Sequence(grammar.Text(" to="+harmonyFunctions), eitherTool(tools, func(tool callable) *grammar.Grammar {
			return grammar.Sequence(grammar.Text(tool.name), between, tool.arguments)
		}))
	}
	return grammar.Either(grammar.Sequence(channel, recipient(body)), recipient(grammar.Sequence(channel, body))), nil
}

func harmonyConstraint() *grammar.Grammar {
	return grammar.Sequence(pattern(` ?`), grammar.Marker(tokenizer.HarmonyConstrain), grammar.Text("json"))
}

func harmonyAnswer(r Request, first section, call *grammar.Grammar) *grammar.Grammar {
	text := grammar.AnyText(append(harmonyHeaderMarkers(), tokenizer.HarmonyEnd)...)
	turn := grammar.Sequence(grammar.Marker(tokenizer.HarmonyStart), grammar.Text("assistant"))
	end := grammar.Marker(tokenizer.HarmonyEnd)
	next := grammar.Sequence(end, turn)
	message := func(channel, body *grammar.Grammar) *grammar.Grammar {
		return grammar.Sequence(grammar.Marker(tokenizer.HarmonyChannel), channel, grammar.Marker(tokenizer.HarmonyMessage), body)
	}
	final := grammar.Sequence(grammar.Text("final"), optional(harmonyConstraint()))
	if call == nil {
		call = grammar.Either()
	}

	// messages begins after a role. The others are the rest of an answer from within each kind of text.
	var messages, fromReasoning, fromContent *grammar.Grammar
	if r.isFree() {
		prose := message(grammar.Either(pattern(`analysis|commentary`), final), text)
		messages = grammar.Sequence(grammar.Repeat(grammar.Sequence(prose, next), 0, -1), grammar.Either(call, grammar.Sequence(prose, optional(end))))
		fromContent = grammar.Sequence(text, grammar.Either(optional(end), grammar.Sequence(next, messages)))
		fromReasoning = fromContent
	} else {
		content := grammar.Either()
		if r.hasContent() {
			content = grammar.Sequence(r.Content, optional(end))
		}
		analyses := grammar.Repeat(grammar.Sequence(message(grammar.Text("analysis"), text), next), 0, mostAnalyses)
		messages = grammar.Sequence(analyses, grammar.Either(call, message(final, content)))
		fromContent = grammar.Either(content, grammar.Sequence(next, call))
		fromReasoning = grammar.Sequence(text, next, messages)
	}
	return map[section]*grammar.Grammar{
		betweenSections: grammar.Sequence(turn, messages), headerSection: messages, reasoningSection: fromReasoning, contentSection: fromContent,
	}[first]
}
