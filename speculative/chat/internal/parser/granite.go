package parser

import (
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// graniteLabel matches the label that Granite 3.1 may add to a call. Banning it would ban the tokens with which the
// model ends its last argument, and the model would add digits to a number instead. After a label, the model wants
// to call the undeclared var_result, and repeats its calls if it cannot. So only the last call may have a label.
const graniteLabel = `"label": ?"\$?\w{1,16}"`

var graniteLabelMember = regexp.MustCompile(`^` + graniteLabel + `$`)

// graniteFormat is that of Granite 3, whose templates declare tools under a role of their own:
//
//	<|tool_call|>[{"name": "NAME", "arguments": JSON}, ...]
//
// Granite 3.1 spells out <tool_call> instead, whatever its prompt says, so either opens a list.
// marker is the one that is written.
func graniteFormat(role, marker string) *Format {
	markers := []string{tokenizer.GraniteCalls, tokenizer.HermesBegin}
	return &Format{
		WriteCalls: func(calls []message.ToolCall, seal func(string) string) string {
			return seal(marker) + writeJSONList(calls)
		},
		shownBy: func(opening, _ string) bool {
			return strings.Contains(opening, "<|start_of_role|>"+role+"<|end_of_role|>")
		},
		markers:          markers,
		openers:          markers,
		reasoningPadding: "\n",
		spaceBeforeCall:  pyjson.Space,
		callGrammar: func(tools []callable, most int) (*grammar.Grammar, error) {
			opener := grammar.Either(grammar.Marker(markers[0]), grammar.Marker(markers[1]))
			call, last := jsonCallGrammar(tools, grammar.Text("")), jsonCallGrammar(tools, optional(pattern(`, ?`+graniteLabel)))
			return grammar.Sequence(opener, jsonListGrammar(call, last, most)), nil
		},
		newReader: func(out sink, _ []message.Tool) callReader { return &listReader{out: out, layout: graniteLabelMember} },
		newIDs:    hashedIDsAfter,
	}
}
