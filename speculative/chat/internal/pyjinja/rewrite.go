package pyjinja

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

// Names that rewritten templates call, and Render defines.
const (
	toJSONFilter = "pyjinja_tojson"
	stringFilter = "pyjinja_string"
	enterLoop    = "pyjinja_enter_loop"
	enterMacro   = "pyjinja_enter_macro"
	leaveMacro   = "pyjinja_leave_macro"
)

// pythonSpace is what str.strip removes. Go's white space lacks U+001C to U+001F.
const pythonSpace = "\t\n\v\f\r\x1c\x1d\x1e\x1f \u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005" +
	"\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"

var errUnclosed = errors.New("a tag is not closed")

var (
	tagOpening  = regexp.MustCompile(`\{[{%#][-+]?`)
	commentEnd  = regexp.MustCompile(`[-+]?#\}`)
	stringToken = regexp.MustCompile(`(?s)^(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`)
	tagClosing  = regexp.MustCompile(`^(?:[-+]?%\}|-?\}\})`)
	keyword     = regexp.MustCompile(`^\s*(\w*)`)
	bareStrip   = regexp.MustCompile(`(\.[lr]?strip)\(\s*\)`)
	trimCall    = regexp.MustCompile(`\|\s*trim\b(\s*\(\s*\)|\s*\()?`)
	toJSONCall  = regexp.MustCompile(`\|\s*tojson\b`)
	stringCall  = regexp.MustCompile(`\|\s*string\b`)
	// A string between these two is the separator of a split with a maximum count.
	splitCall  = regexp.MustCompile(`\.split\s*\(\s*$`)
	splitCount = regexp.MustCompile(`^\s*,\s*(\d+)\s*\)`)
	// A string that is searched for follows searchCall, or comes before membership.
	searchCall = regexp.MustCompile(`(?:\.(?:r?split|r?find|count|startswith|endswith)|[.|]\s*replace)\s*\(\s*$`)
	membership = regexp.MustCompile(`^\s*(?:not\s+)?in\b`)
)

// rewriter lexes a template as jinja2 does with trim_blocks and lstrip_blocks, and writes an
// equivalent one that has no text outside tags. That leaves nothing to the engine's own
// white-space control, which reaches past neighbouring tags.
type rewriter struct {
	source  string
	pos     int
	literal func(string) string
	out     strings.Builder
	// line and outLine keep the engine's line numbers true to the source.
	line, outLine int
}

func rewrite(source string, literal func(string) string) (string, error) {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	r := &rewriter{source: strings.TrimSuffix(source, "\n"), literal: literal, line: 1, outLine: 1}
	for {
		span := tagOpening.FindStringIndex(r.rest())
		if span == nil {
			r.writeText(r.rest())
			return r.out.String(), nil
		}
		atLineStart := r.pos == 0 || r.source[r.pos-1] == '\n'
		text, opening := r.take(span[0]), r.take(span[1]-span[0])
		r.writeText(trimBeforeTag(text, opening, atLineStart))
		line := r.line
		closing, err := r.rewriteTag(opening[:2])
		if err != nil {
			return "", fault.In(err, "line %d", line)
		}
		r.skipAfterTag(closing)
	}
}

func (r *rewriter) rest() string { return r.source[r.pos:] }

func (r *rewriter) take(n int) string {
	text := r.rest()[:n]
	r.pos, r.line = r.pos+n, r.line+strings.Count(text, "\n")
	return text
}

func trimBeforeTag(text, opening string, atLineStart bool) string {
	if strings.HasSuffix(opening, "-") {
		return strings.TrimRight(text, pythonSpace)
	}
	lastLine := strings.LastIndexByte(text, '\n') + 1
	if (opening == "{%" || opening == "{#") && (lastLine > 0 || atLineStart) && strings.Trim(text[lastLine:], pythonSpace) == "" {
		return text[:lastLine]
	}
	return text
}

func (r *rewriter) skipAfterTag(closing string) {
	if strings.HasPrefix(closing, "-") {
		r.take(len(r.rest()) - len(strings.TrimLeft(r.rest(), pythonSpace)))
	} else if (closing == "%}" || closing == "#}") && strings.HasPrefix(r.rest(), "\n") {
		r.take(1)
	}
}

func (r *rewriter) writeText(text string) {
	if text != "" {
		r.out.WriteString("{{ " + quote(r.literal(text)) + " }}")
	}
}

// rewriteTag consumes a tag and returns its closing delimiter.
func (r *rewriter) rewriteTag(opening string) (closing string, err error) {
	if opening == "{#" {
		span := commentEnd.FindStringIndex(r.rest())
		if span == nil {
			return "", errUnclosed
		}
		return r.take(span[1])[span[0]:], nil
	}
	r.out.WriteString("{# " + strings.Repeat("\n", r.line-r.outLine) + " #}")
	r.outLine = r.line
	if opening == "{{" {
		code, closing, err := r.readCode("}}")
		r.out.WriteString("{{ " + code + " }}")
		return closing, err
	}
	code, closing, err := r.readCode("%}")
	if err != nil {
		return "", err
	}
	return closing, r.writeStatement(code)
}

func (r *rewriter) writeStatement(code string) error {
	statement := "{% " + code + " %}"
	switch name := keyword.FindStringSubmatch(code)[1]; name {
	case "for":
		statement += "{{ " + enterLoop + "() }}"
	case "macro":
		statement += "{{ " + enterMacro + "() }}"
	case "endmacro":
		statement = "{{ " + leaveMacro + "() }}" + statement
	case "if", "elif", "else", "endif", "break", "continue", "endfor", "set", "endset",
		"call", "endcall", "filter", "endfilter", "generation", "endgeneration":
	default: // the engine would skip it in silence
		return fmt.Errorf("the statement %q is not supported", name)
	}
	r.out.WriteString(statement)
	return nil
}

// readCode consumes the inside of a tag and its closing delimiter. It returns the code on one line.
func (r *rewriter) readCode(delimiter string) (code, closing string, err error) {
	var done, unquoted strings.Builder
	for braces := 0; r.rest() != ""; {
		if closing := tagClosing.FindString(r.rest()); braces == 0 && strings.HasSuffix(closing, delimiter) {
			return done.String() + rewriteCalls(unquoted.String()), r.take(len(closing)), nil
		}
		if token := stringToken.FindString(r.rest()); token != "" {
			r.take(len(token))
			text := unescape(token[1 : len(token)-1])
			if !searchCall.MatchString(unquoted.String()) && !membership.MatchString(r.rest()) {
				text = r.literal(text)
			}
			done.WriteString(r.joinString(unquoted.String(), text))
			unquoted.Reset()
			continue
		}
		switch char := r.take(1); char {
		case "'", `"`:
			return "", "", errUnclosed
		case "\n":
			unquoted.WriteString(" ")
		case "{":
			braces++
			unquoted.WriteString(char)
		case "}":
			braces--
			unquoted.WriteString(" } ") // the engine would end the tag at the }} of nested dicts
		default:
			unquoted.WriteString(char)
		}
	}
	return "", "", errUnclosed
}

// joinString returns code and the string that follows it. The engine's split ignores a maximum count,
// so that many separators become a byte that no text has, and it splits at those.
func (r *rewriter) joinString(code, text string) string {
	call, count := splitCall.FindStringIndex(code), splitCount.FindStringSubmatch(r.rest())
	if call == nil || count == nil {
		return rewriteCalls(code) + quote(text)
	}
	r.take(len(count[0]))
	cut := quote("\xff")
	return rewriteCalls(code[:call[0]]) + ".replace(" + quote(text) + ", " + cut + ", " + count[1] + ").split(" + cut + ")"
}

// rewriteCalls gives stripping Python's white space, string Python's forms, and tojson the form that
// transformers defines.
func rewriteCalls(code string) string {
	space := "(" + quote(pythonSpace) + ")"
	code = bareStrip.ReplaceAllString(code, "${1}"+space)
	code = trimCall.ReplaceAllStringFunc(code, func(call string) string {
		if strings.HasSuffix(call, "(") {
			return call
		}
		return "| trim" + space
	})
	code = stringCall.ReplaceAllString(code, "| "+stringFilter)
	return toJSONCall.ReplaceAllString(code, "| "+toJSONFilter)
}

// unescape resolves Python's escapes, most of which the engine does not know.
func unescape(body string) string {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(body, `\`)
		text.WriteString(before)
		if !found || after == "" {
			return text.String()
		}
		char, _, tail, err := strconv.UnquoteChar(body[len(before):], 0)
		switch {
		case after[0] == '\'' || after[0] == '"':
			text.WriteByte(after[0])
			body = after[1:]
		case err == nil:
			text.WriteRune(char)
			body = tail
		case after[0] == '\n':
			body = after[1:]
		default:
			text.WriteByte('\\')
			body = after
		}
	}
}

// quote writes a string literal for the engine.
func quote(text string) string {
	text = strings.ReplaceAll(text, `\`, `\\`)
	text = strings.ReplaceAll(text, "'", `\'`)
	return "'" + strings.ReplaceAll(text, "\n", `\n`) + "'"
}
