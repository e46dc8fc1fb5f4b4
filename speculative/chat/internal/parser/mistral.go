package parser

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// mistralID matches a call's id. Mistral's templates refuse any other.
const mistralID = `[a-zA-Z0-9]{9}`

var (
	isMistralID      = regexp.MustCompile(`^` + mistralID + `$`).MatchString
	mistralListStart = regexp.MustCompile(regexp.QuoteMeta(tokenizer.MistralCalls) + `\s*\[\s*\{`)
	mistralIDMember  = regexp.MustCompile(`^"id"\s*:\s*"` + mistralID + `"$`)
	mistralHead      = regexp.MustCompile(`^` + regexp.QuoteMeta(tokenizer.MistralCalls) + `\s*` + headName +
		`\s*(?:` + regexp.QuoteMeta(tokenizer.MistralCallID) + `(?P<id>\w*))?(?:` + regexp.QuoteMeta(tokenizer.MistralArguments) + `)?\s*$`)
)

// mistralListFormat is that of Mistral 7B, Nemo and Small up to 3.1. The model may leave out the id.
//
//	[TOOL_CALLS][{"name": "NAME", "arguments": JSON, "id": "ID"}, ...]
func mistralListFormat() *Format {
	f := mistralFormat()
	f.shownBy = func(_, history string) bool { return mistralListStart.MatchString(history) }
	f.WriteCalls = func(calls []message.ToolCall, seal func(string) string) string {
		return seal(tokenizer.MistralCalls) + writeJSONList(calls)
	}
	f.callGrammar = func(tools []callable, most int) (*grammar.Grammar, error) {
		call := jsonCallGrammar(tools, optional(pattern(`, ?"id": ?"`+mistralID+`"`)))
		return grammar.Sequence(grammar.Marker(tokenizer.MistralCalls), jsonListGrammar(call, call, most)), nil
	}
	f.newReader = func(out sink, _ []message.Tool) callReader { return &listReader{out: out, layout: mistralIDMember} }
	return f
}

// mistralArgumentsFormat is that of later models, which write this for each call, mostly without the id:
//
//	[TOOL_CALLS]NAME[CALL_ID]ID[ARGS]JSON
func mistralArgumentsFormat() *Format {
	f, syntax := mistralFormat(), &headedSyntax{head: mistralHead, opener: tokenizer.MistralCalls}
	f.shownBy = func(_, history string) bool {
		return strings.Contains(history, tokenizer.MistralCalls) && strings.Contains(history, tokenizer.MistralArguments)
	}
	f.WriteCalls = func(calls []message.ToolCall, seal func(string) string) string {
		var text strings.Builder
		for _, call := range calls {
			text.WriteString(seal(tokenizer.MistralCalls) + call.Name + seal(tokenizer.MistralArguments) + call.Arguments)
		}
		return text.String()
	}
	f.callGrammar = func(tools []callable, most int) (*grammar.Grammar, error) {
		id := optional(grammar.Sequence(grammar.Marker(tokenizer.MistralCallID), pattern(mistralID)))
		named := eitherTool(tools, func(tool callable) *grammar.Grammar {
			return grammar.Sequence(grammar.Text(tool.name), id, grammar.Marker(tokenizer.MistralArguments), tool.arguments)
		})
		return grammar.Repeat(grammar.Sequence(grammar.Marker(tokenizer.MistralCalls), named), 1, most), checkHeadNames(tools)
	}
	f.markers = append(f.markers, tokenizer.MistralCallID, tokenizer.MistralArguments)
	f.innerMarker, f.newReader = tokenizer.MistralArguments, syntax.newReader
	return f
}

// mistralFormat has what Mistral's two formats share. Neither reads [THINK] as reasoning.
func mistralFormat() *Format {
	return &Format{
		RenameCalls:      withMistralIDs,
		markers:          []string{tokenizer.MistralCalls},
		openers:          []string{tokenizer.MistralCalls},
		reasoningPadding: "\n",
		newIDs:           mistralIDsAfter,
	}
}

func spellMistralID(n uint64) string {
	digits := strings.Repeat("0", 8) + strconv.FormatUint(n, 36)
	return digits[len(digits)-9:]
}

// mistralIDsAfter keeps the model's id if it is well-formed and new to the conversation.
func mistralIDsAfter(prompt []int, history []message.Message) callIDs {
	taken := usedCallIDs(withMistralIDs(history, false))
	fresh := countIDs(prompt, taken, spellMistralID)
	return func(written, _ string) string {
		if !isMistralID(written) || taken[written] {
			return fresh()
		}
		taken[written] = true
		return written
	}
}

// withMistralIDs replaces foreign ids by ones that depend only on their order, so that a longer
// conversation repeats them.
func withMistralIDs(messages []message.Message, _ bool) []message.Message {
	fresh := countIDs(nil, usedCallIDs(messages), spellMistralID)
	adopt := func(id string) string {
		if isMistralID(id) {
			return id
		}
		return fresh()
	}
	messages = renameCalls(messages, func(call message.ToolCall, _ int) string { return adopt(call.ID) })
	for i, m := range messages {
		if m.Role == "tool" { // its call may have been cut from the history
			messages[i].ToolCallID = adopt(m.ToolCallID)
		}
	}
	return messages
}
