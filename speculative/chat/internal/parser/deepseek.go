package parser

import (
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A deepSeekLayout is the text between DeepSeek's markers. V3 and R1 write each call as
//
//	<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME
//	```json
//	JSON
//	```<｜tool▁call▁end｜>
//
// and V3.1 as <｜tool▁call▁begin｜>NAME<｜tool▁sep｜>JSON<｜tool▁call▁end｜>. The calls stand between
// <｜tool▁calls▁begin｜> and <｜tool▁calls▁end｜>.
type deepSeekLayout struct {
	// head is a pattern for all between the opening markers and the arguments.
	head string
	// around returns the text on each side of the separator.
	around                       func(name string) (before, after string)
	afterArguments, betweenCalls string
}

func deepSeekV3Format() *Format {
	return deepSeekLayout{
		head:           `function\s*` + tokenizer.DeepSeekSeparator + `\s*` + headName + "\\s*(?:```(?:json)?)?",
		around:         func(name string) (string, string) { return "function", name + "\n```json\n" },
		afterArguments: "\n```",
		betweenCalls:   "\n",
	}.format()
}

func deepSeekV31Format() *Format {
	return deepSeekLayout{
		head:   headName + `\s*` + tokenizer.DeepSeekSeparator,
		around: func(name string) (string, string) { return name, "" },
	}.format()
}

func (l deepSeekLayout) format() *Format {
	head := tokenizer.DeepSeekCallBegin + `\s*` + l.head + `\s*\{`
	syntax := &headedSyntax{
		head:    regexp.MustCompile(`^(?:` + tokenizer.DeepSeekSectionBegin + `\s*)?(?:` + tokenizer.DeepSeekCallBegin + `\s*)?` + l.head + `\s*$`),
		section: tokenizer.DeepSeekSectionBegin,
		opener:  tokenizer.DeepSeekCallBegin,
		closers: []string{tokenizer.DeepSeekCallEnd, tokenizer.DeepSeekSectionEnd},
		fence:   "`",
	}
	return &Format{
		WriteCalls:       l.write,
		shownBy:          func(_, history string) bool { return regexp.MustCompile(head).MatchString(history) },
		markers:          append([]string{syntax.section, syntax.opener, tokenizer.DeepSeekSeparator}, syntax.closers...),
		openers:          []string{syntax.section, syntax.opener},
		innerMarker:      tokenizer.DeepSeekSeparator,
		reasoningPadding: "\n",
		callGrammar: func(tools []callable, most int) (*grammar.Grammar, error) {
			return l.grammar(tools, most), checkHeadNames(tools)
		},
		newReader: syntax.newReader,
		newIDs:    hashedIDsAfter,
	}
}

func (l deepSeekLayout) write(calls []message.ToolCall, seal func(string) string) string {
	texts := make([]string, len(calls))
	for i, call := range calls {
		before, after := l.around(call.Name)
		texts[i] = seal(tokenizer.DeepSeekCallBegin) + before + seal(tokenizer.DeepSeekSeparator) + after +
			call.Arguments + l.afterArguments + seal(tokenizer.DeepSeekCallEnd)
	}
	return seal(tokenizer.DeepSeekSectionBegin) + strings.Join(texts, l.betweenCalls) + seal(tokenizer.DeepSeekSectionEnd)
}

func (l deepSeekLayout) grammar(tools []callable, most int) *grammar.Grammar {
	named := eitherTool(tools, func(tool callable) *grammar.Grammar {
		before, after := l.around(tool.name)
		return grammar.Sequence(grammar.Text(before), grammar.Marker(tokenizer.DeepSeekSeparator), grammar.Text(after), tool.arguments)
	})
	call := grammar.Sequence(grammar.Marker(tokenizer.DeepSeekCallBegin), named, grammar.Text(l.afterArguments), grammar.Marker(tokenizer.DeepSeekCallEnd))
	calls := separated(call, optional(grammar.Text(l.betweenCalls)), most)
	return grammar.Sequence(grammar.Marker(tokenizer.DeepSeekSectionBegin), calls, grammar.Marker(tokenizer.DeepSeekSectionEnd))
}
