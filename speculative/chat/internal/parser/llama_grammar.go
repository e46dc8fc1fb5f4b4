package parser

import (
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

func llamaGrammar(tools []callable, _ int) (*grammar.Grammar, error) {
	return grammar.Sequence(grammar.Marker(tokenizer.LlamaCall), pattern(`[ \n]?`), llamaObject(tools)), nil
}

// llamaObject matches a call without its marker. It allows all of [llamaHeads] with any spacing, since content is
// not allowed to begin that way.
func llamaObject(tools []callable) *grammar.Grammar {
	const space = `[ \t\r\n]{0,8}`
	key := pattern(space + `,` + space + `"(?:parameters|arguments)"` + space + `:` + space)
	return grammar.Sequence(
		pattern(`\{`+space+`(?:"type"`+space+`:`+space+`"function"`+space+`,`+space+`)?"name"`+space+`:`+space),
		eitherTool(tools, func(tool callable) *grammar.Grammar {
			return grammar.Sequence(grammar.Text(pyjson.Quote(tool.name, false)), key, tool.arguments)
		}),
		pattern(space+`\}`),
	)
}

// llamaContentStart is the start of a text, up to the character that shows it to be no call.
func llamaContentStart(tools []message.Tool) *grammar.Grammar {
	b := headBuilder{space: pattern(`[ \t\r\n]*`), others: map[string]*grammar.Grammar{}}
	start := grammar.Either()
	for _, texts := range slices.Backward(llamaHeads(tools)) {
		along, astray := b.build(texts)
		start = grammar.Either(astray, grammar.Sequence(along, start))
	}
	return start
}

// A headBuilder makes grammars of texts that may have white space before any character.
type headBuilder struct {
	space  *grammar.Grammar
	others map[string]*grammar.Grammar
}

// build returns two grammars. along matches the texts. astray matches a prefix of them, and then one character that
// none of them continues with.
func (b headBuilder) build(texts []string) (along, astray *grammar.Grammar) {
	if len(texts) == 1 && texts[0] == "" {
		return grammar.Text(""), grammar.Either()
	}
	rests := map[rune][]string{}
	for _, text := range slices.Compact(slices.Sorted(slices.Values(texts))) {
		first, size := utf8.DecodeRuneInString(text)
		rests[first] = append(rests[first], text[size:])
	}
	firsts := slices.Sorted(maps.Keys(rests))
	alongs, astrays := []*grammar.Grammar{}, []*grammar.Grammar{b.other(firsts)}
	for _, first := range firsts {
		along, astray := b.build(rests[first])
		char := grammar.Text(string(first))
		alongs, astrays = append(alongs, grammar.Sequence(char, along)), append(astrays, grammar.Sequence(char, astray))
	}
	return grammar.Sequence(b.space, grammar.Either(alongs...)), grammar.Sequence(b.space, grammar.Either(astrays...))
}

// other is a character that is none of chars, and does not begin a marker such as <|python_tag|>.
func (b headBuilder) other(chars []rune) *grammar.Grammar {
	class := ""
	for _, char := range chars {
		class += fmt.Sprintf(`\x{%x}`, char)
	}
	if b.others[class] == nil {
		expression := `[^ \t\r\n<` + class + `]`
		if !slices.Contains(chars, '<') {
			expression += `|<+[^<|]`
		}
		b.others[class] = pattern(expression)
	}
	return b.others[class]
}

// llamaClash reports whether content may begin as a call does.
func llamaClash(content *grammar.Grammar, tools []message.Tool) bool {
	heads := llamaHeads(tools)
	for _, opening := range heads[0] {
		if !mayBegin(content, opening) {
			continue
		}
		for _, tool := range tools {
			for _, key := range heads[2] {
				if mayBegin(content, opening+pyjson.Quote(tool.Name, false)+key) {
					return true
				}
			}
		}
	}
	return false
}
