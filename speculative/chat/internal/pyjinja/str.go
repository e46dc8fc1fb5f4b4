package pyjinja

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// toString is the string filter, which is Python's str. What it makes of other values is taken from room.
func toString(args []jinja.Value, room *int) (string, error) {
	switch {
	case len(args) != 1:
		return "", errors.New("string takes no arguments")
	case args[0].IsUndefined():
		return "", nil
	case args[0].IsString():
		return args[0].AsString(), nil
	}
	w := &jsonWriter{python: true, comma: ", ", colon: ": ", room: *room}
	err := w.value(args[0], 0)
	*room -= w.Len()
	return w.String(), err
}

// AppendRepr appends text as Python's repr writes it.
func AppendRepr(out []byte, text string) []byte {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out = append(out, byte(quote))
	for _, char := range text {
		switch {
		case char == quote || char == '\\':
			out = append(out, '\\', byte(char))
		case strconv.IsPrint(char):
			out = append(out, string(char)...)
		case char <= 0xFF && !strings.ContainsRune("\t\n\r", char):
			const digits = "0123456789abcdef"
			out = append(out, '\\', 'x', digits[char>>4], digits[char&15])
		default: // Go's escape is the same
			out = append(out, strings.Trim(strconv.QuoteRune(char), "'")...)
		}
	}
	return append(out, byte(quote))
}
