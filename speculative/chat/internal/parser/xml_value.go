package parser

import (
	"encoding/json"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// xmlValue turns the text of one parameter into JSON as it arrives. One line break at each end is dropped.
//
// The schema gives the value its type, so 007 stays a string. A value that may be a string or something else is
// taken as JSON if it reads as an allowed type.
type xmlValue struct {
	// types are those that the schema allows.
	types jsonTypes
	// raw is true if an array or an object may go out before it is known to be JSON.
	raw bool
	// fits, unless it is nil, reports whether the schema takes a value that could be a string too.
	fits func(value string) bool

	mode valueMode
	// inline is true if no line break opened the value, and newline if its text ends in one so far.
	started, inline, newline bool
	held                     []byte
}

// Templates print past values as Python does, so models write these words too.
var pythonWords = [...]struct{ python, json string }{{"True", "true"}, {"False", "false"}, {"None", "null"}}

type valueMode int

const (
	emptyValue  valueMode = iota
	stringValue           // goes out in quotes
	rawValue              // goes out as it is
	heldValue             // is judged at its end
)

// mayEnd reports whether an end marker counts here. Within a line it is text, as in an XML file.
func (v *xmlValue) mayEnd() bool { return v.inline || v.newline || v.mode == emptyValue }

// write takes more text, and returns the JSON that is now certain.
func (v *xmlValue) write(text string) string {
	if !v.started {
		v.started, v.inline = true, text[0] != '\n'
		if text = strings.TrimPrefix(text, "\n"); text == "" {
			return ""
		}
	}
	if v.newline {
		text = "\n" + text
	}
	if text, v.newline = strings.CutSuffix(text, "\n"); text == "" {
		return ""
	}
	return v.add(text)
}

// add is write for a text that is not empty, and has no layout.
func (v *xmlValue) add(text string) string {
	opening := ""
	if v.mode == emptyValue {
		if v.mode = v.modeFor(text[0]); v.mode == stringValue {
			opening = `"`
		}
	}
	switch v.mode {
	case stringValue:
		return opening + escape(text)
	case rawValue:
		return text
	}
	v.held = append(v.held, text...)
	return ""
}

func (v *xmlValue) modeFor(first byte) valueMode {
	switch {
	case v.types&stringType != 0 && v.types&typesBeginning(first) == 0:
		return stringValue
	case v.types&stringType == 0 && v.raw && (first == '{' || first == '['):
		return rawValue
	}
	return heldValue
}

// end returns the rest of the JSON.
func (v *xmlValue) end() string {
	switch v.mode {
	case stringValue:
		return `"`
	case rawValue:
		return ""
	}
	text := string(v.held)
	value := strings.Trim(text, pyjson.Space)
	if value != text && v.types&stringType != 0 {
		return pyjson.Quote(text, false)
	}
	for _, word := range pythonWords {
		if value == word.python {
			value = word.json
		}
	}
	if json.Valid([]byte(value)) && (v.types&stringType == 0 || v.types&typeOf(value) != 0 && (v.fits == nil || v.fits(value))) {
		return value
	}
	return pyjson.Quote(text, false)
}

// breakOff returns what is held of a value that never ends.
func (v *xmlValue) breakOff() string { return string(v.held) }

// memberStart returns the JSON that comes before a value in an object, after so many earlier members.
func memberStart(key string, earlier int) string {
	separator := ", "
	if earlier == 0 {
		separator = "{"
	}
	return separator + pyjson.Quote(key, false) + ": "
}

// escape returns text as it stands in a JSON string.
func escape(text string) string {
	quoted := pyjson.Quote(text, false)
	return quoted[1 : len(quoted)-1]
}
