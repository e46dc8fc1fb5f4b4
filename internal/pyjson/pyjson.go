// Package pyjson reads JSON and text as Python and Windows programs save them, and quotes as Python does.
package pyjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Space is the white space of JSON.
const Space = " \t\r\n"

// Text follows a byte-order mark, of UTF-8 or UTF-16, and drops it. Other bytes stay as they are.
func Text(saved []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // neither can fail
	return text
}

// Line returns a line of UTF-8 without its line end, and without the byte-order marks that
// files keep when they are joined.
func Line(saved string) string { return strings.TrimRight(strings.TrimLeft(saved, "\ufeff"), "\r\n") }

// tooLarge is valid JSON that fits no Go number, so only a field that is read objects to it.
const tooLarge = "1e999"

// The closing quote is optional, which keeps the search of a cut text linear.
var stringOrNotFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|\b(?:NaN|Infinity)\b`)

// Standard is [Text], with a number that is out of range for each of Python's NaN and Infinity.
func Standard(saved []byte) []byte {
	text := Text(saved)
	if json.Valid(text) { // which is much faster than the search
		return text
	}
	return stringOrNotFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte(tooLarge)
	})
}

// Unmarshal is [json.Unmarshal] with errors in the file's terms. It takes what [Standard] gives.
func Unmarshal(text []byte, v any) error {
	err := json.Unmarshal(text, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the text is not valid JSON at line %d (%w)", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	return InFileTerms(err)
}

// InFileTerms rewords an error about a value's type so that it names no Go type.
func InFileTerms(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	field := cmp.Or(embeddedStruct.ReplaceAllString(wrong.Field, ""), "it")
	if strings.HasSuffix(wrong.Value, tooLarge) {
		return fmt.Errorf("%s cannot be NaN or infinite", field)
	}
	return fmt.Errorf("%s cannot be this %s", field, wrong.Value)
}

// embeddedStruct finds the Go names in a field's path by their capitals, which the files' keys lack.
var embeddedStruct = regexp.MustCompile(`\w*[A-Z]\w*\.`)
