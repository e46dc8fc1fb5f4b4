package serving

import (
	"bytes"
	"encoding/json"
	"iter"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// These functions cut up JSON that is known to be valid, without copying it. At each level of a
// body, encoding/json would check and copy all that is below it once more.

// elements yields the values of an array, or the keys and the values of an object in turn.
func elements(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := text[1:]; ; {
			if rest = bytes.TrimLeft(rest, ",:"+pyjson.Space); rest[0] == ']' || rest[0] == '}' {
				return
			}
			end := valueLength(rest)
			if !yield(rest[:end:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// valueLength measures the value at the start of text, which is inside an array or an object.
func valueLength(text []byte) int {
	if first := text[0]; first != '"' && first != '[' && first != '{' {
		return bytes.IndexAny(text, ",]}"+pyjson.Space)
	}
	for i, depth := 0, 0; ; i++ {
		switch text[i] {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case '"':
			i += stringLength(text[i:]) - 1
		}
		if depth == 0 {
			return i + 1
		}
	}
}

// stringLength measures the string at the start of any text, with its quotes. It is -1 if the string does not end.
func stringLength(text []byte) int {
	for end := 1; ; {
		gap := bytes.IndexByte(text[end:], '"')
		if gap < 0 {
			return -1
		}
		inside := text[end : end+gap]
		if end += gap + 1; (gap-len(bytes.TrimRight(inside, `\`)))%2 == 0 {
			return end
		}
	}
}

// splitObject returns an object's fields. The last of two equal keys counts.
func splitObject(text []byte) pyjson.Object {
	fields := pyjson.Object{}
	var key []byte
	for element := range elements(text) {
		if key == nil {
			key = element
		} else {
			fields[unquote(key)], key = element, nil
		}
	}
	return fields
}

func unquote(quoted []byte) string {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1])
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // a valid string cannot fail
	return text
}
