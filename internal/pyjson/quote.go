package pyjson

import (
	"fmt"
	"strings"
	"unicode/utf16"
)

// Quote writes a string as Python's json.dumps does, with asciiOnly for its ensure_ascii. Without
// that it escapes only what JSON requires, where encoding/json escapes more.
func Quote(text string, asciiOnly bool) string {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	var quoted strings.Builder
	quoted.Grow(len(text) + 2)
	quoted.WriteByte('"')
	for _, char := range text {
		if i := strings.IndexRune(special, char); i >= 0 {
			quoted.WriteString(`\` + letters[i:i+1])
		} else if char < ' ' || asciiOnly && char > '~' {
			for _, unit := range utf16.AppendRune(nil, char) {
				fmt.Fprintf(&quoted, `\u%04x`, unit)
			}
		} else {
			quoted.WriteRune(char)
		}
	}
	quoted.WriteByte('"')
	return quoted.String()
}
