package pyjinja

import (
	"regexp"
	"strconv"
	"strings"
)

type tokenKind int

const (
	endOfSource tokenKind = iota
	textToken
	stringToken
	numberToken
	nameToken
	symbolToken // an operator, a bracket or a tag's delimiter
)

type token struct {
	kind tokenKind
	text string
	line int
}

const digitRun = `\d+(?:_\d+)*`

var (
	tagOpening = regexp.MustCompile(`\{[{%#][-+]?`)
	commentEnd = regexp.MustCompile(`[-+]?#\}`)
	tagClosing = regexp.MustCompile(`^(?:[-+]?%\}|-?\}\})`)
	quoted     = regexp.MustCompile(`(?s)^(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`)
	floatText  = regexp.MustCompile(`^` + digitRun + `(?:(?:\.` + digitRun + `)?[eE][-+]?` + digitRun + `|\.` + digitRun + `)`)
	intText    = regexp.MustCompile(`(?i)^(?:0b(?:_?[01])+|0o(?:_?[0-7])+|0x(?:_?[\da-f])+|[1-9](?:_?\d)*|0(?:_?0)*)`)
	nameText   = regexp.MustCompile(`^[\pL_][\pL\d_]*`)
	symbolText = regexp.MustCompile(`^(?://|\*\*|[=!<>]=|[-+*/%~\[\](){}<>=.:|,])`)
	escape     = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
)

// A lexer cuts a template into tokens as jinja2's does with trim_blocks and lstrip_blocks.
type lexer struct {
	source string
	pos    int
	line   *int
	tokens []token
}

// lex keeps line up to date, for errors.
func lex(source string, line *int) []token {
	*line = 1
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l := &lexer{source: strings.TrimSuffix(source, "\n"), line: line}
	for {
		span := tagOpening.FindStringIndex(l.rest())
		if span == nil {
			l.emit(textToken, l.rest())
			l.emit(endOfSource, "")
			return l.tokens
		}
		atLineStart := l.pos == 0 || l.source[l.pos-1] == '\n'
		text, opening := l.take(span[0]), l.take(span[1]-span[0])
		l.emit(textToken, trimBeforeTag(text, opening, atLineStart))
		l.skipAfterTag(l.tag(opening[:2]))
	}
}

func (l *lexer) rest() string { return l.source[l.pos:] }

func (l *lexer) take(n int) string {
	text := l.rest()[:n]
	l.pos += n
	*l.line += strings.Count(text, "\n")
	return text
}

func (l *lexer) takeMatch(pattern *regexp.Regexp) string {
	return l.take(len(pattern.FindString(l.rest())))
}

func (l *lexer) skipSpace() { l.take(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace))) }

func (l *lexer) emit(kind tokenKind, text string) {
	if kind != textToken || text != "" {
		l.tokens = append(l.tokens, token{kind, text, *l.line})
	}
}

func trimBeforeTag(text, opening string, atLineStart bool) string {
	if strings.HasSuffix(opening, "-") {
		return strings.TrimRightFunc(text, isSpace)
	}
	lastLine := strings.LastIndexByte(text, '\n') + 1
	if (opening == "{%" || opening == "{#") && (lastLine > 0 || atLineStart) && strings.TrimFunc(text[lastLine:], isSpace) == "" {
		return text[:lastLine]
	}
	return text
}

func (l *lexer) skipAfterTag(closing string) {
	if strings.HasPrefix(closing, "-") {
		l.skipSpace()
	} else if (closing == "%}" || closing == "#}") && strings.HasPrefix(l.rest(), "\n") {
		l.take(1)
	}
}

// tag consumes the rest of a tag, and returns its closing delimiter.
func (l *lexer) tag(opening string) string {
	if opening == "{#" {
		span := commentEnd.FindStringIndex(l.rest())
		if span == nil {
			fail("a tag is not closed")
		}
		return l.take(span[1])[span[0]:]
	}
	delimiter, firstLine, braces := "%}", *l.line, 0
	if opening == "{{" {
		delimiter = "}}"
	}
	l.emit(symbolToken, opening)
	for l.skipSpace(); l.rest() != ""; l.skipSpace() {
		if closing := tagClosing.FindString(l.rest()); braces == 0 && strings.HasSuffix(closing, delimiter) {
			l.emit(symbolToken, delimiter)
			return l.take(len(closing))
		}
		kind, text := l.code()
		if l.emit(kind, text); kind == symbolToken {
			braces += strings.Count(text, "{") - strings.Count(text, "}")
		}
	}
	*l.line = firstLine
	fail("a tag is not closed")
	return ""
}

// code consumes a token within a tag.
func (l *lexer) code() (tokenKind, string) {
	switch first := l.rest()[0]; {
	case first == '"' || first == '\'':
		text := l.takeMatch(quoted)
		if text == "" {
			fail("a quote is not closed")
		}
		return stringToken, escape.ReplaceAllStringFunc(text[1:len(text)-1], unescape)
	case first >= '0' && first <= '9':
		if l.source[l.pos-1] != '.' && floatText.MatchString(l.rest()) { // a.0.1 is two subscripts
			return numberToken, l.takeMatch(floatText)
		}
		return numberToken, l.takeMatch(intText)
	}
	if name := l.takeMatch(nameText); name != "" {
		return nameToken, name
	}
	symbol := l.takeMatch(symbolText)
	if symbol == "" {
		fail("the character %.1q has no meaning", l.rest())
	}
	return symbolToken, symbol
}

// unescape resolves one of Python's escapes.
func unescape(text string) string {
	switch kind := text[1]; {
	case kind == '\n':
		return ""
	case kind == '\'' || kind == '"':
		return text[1:]
	case kind >= '0' && kind <= '7':
		char, _ := strconv.ParseInt(text[1:], 8, 32)
		return string(rune(char))
	case kind < 0x80 && !strings.Contains(`\abfnrtvxuUN`, text[1:2]):
		return text
	}
	char, _, _, err := strconv.UnquoteChar(text, 0)
	if err != nil {
		refuse("the escape %s", text)
	}
	return string(char)
}
