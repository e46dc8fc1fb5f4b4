package serving

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

const opaquePrefix = "eaglet-"

// Opaque wraps text for a field that a client sends back without reading it, such as an id or a
// signature. The result has only letters, digits, "-" and "_". It is neither secret nor signed.
func Opaque(text string) string {
	return opaquePrefix + base64.RawURLEncoding.EncodeToString([]byte(text))
}

// FromOpaque undoes [Opaque]. It reports false for anything else, such as another server's value.
func FromOpaque(wrapped string) (text string, ok bool) {
	encoded, ours := strings.CutPrefix(wrapped, opaquePrefix)
	if !ours {
		return "", false
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || !utf8.Valid(decoded) {
		return "", false
	}
	return string(decoded), true
}
