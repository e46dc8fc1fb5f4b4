package serving

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// outline checks the strings that hold images, and returns the body with those strings emptied. The result is
// valid JSON in UTF-8 only if the body is. This is many times faster than letting encoding/json check the images.
func outline(text []byte) []byte {
	const shortest = 1 << 10
	var kept, key []byte
	done := 0
	for at := 0; ; {
		gap := bytes.IndexByte(text[at:], '"')
		if gap < 0 {
			break
		}
		start := at + gap
		length := stringLength(text[start:])
		if length < 0 {
			break
		}
		at = start + length
		quoted := text[start:at]
		if length >= shortest && slices.Contains(imageKeys, string(key)) && (isPlain(quoted) || json.Valid(quoted) && utf8.Valid(quoted)) {
			kept, done = append(kept, text[done:start+1]...), at-1
		}
		key = quoted
	}
	if kept == nil {
		return text
	}
	return append(kept, text[done:]...)
}

// isPlain reports whether text is ASCII without control characters or backslashes.
func isPlain(text []byte) bool {
	const ones = 0x0101010101010101
	if bytes.IndexByte(text, '\\') >= 0 {
		return false
	}
	var high uint64
	for ; len(text) >= 8; text = text[8:] {
		eight := binary.LittleEndian.Uint64(text)
		high |= eight | (eight - ' '*ones)
	}
	return high&(0x80*ones) == 0 && !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c >= utf8.RuneSelf })
}
