package tokenizer

import "unicode/utf8"

// A byte-level vocabulary spells each byte as one printable character, as GPT-2 does: printable
// Latin-1 stands for itself, and the other 68 bytes are numbered from U+0100 in order.
const (
	firstStandIn      = 0x100 // bytes 0x00 to 0x20
	deleteStandIn     = 0x121 // bytes 0x7F to 0xA0
	softHyphenStandIn = 0x143 // byte 0xAD
)

func spellBytes(text string) string {
	spelled := make([]byte, 0, 2*len(text))
	for i := range len(text) {
		char := rune(text[i])
		switch {
		case char <= ' ':
			char += firstStandIn
		case 0x7F <= char && char <= 0xA0:
			char += deleteStandIn - 0x7F
		case char == 0xAD:
			char = softHyphenStandIn
		}
		spelled = utf8.AppendRune(spelled, char)
	}
	return string(spelled)
}

// unspellBytes undoes spellBytes. A token with any other character stands for itself.
func unspellBytes(token string) string {
	bytes := make([]byte, 0, 32)
	for _, char := range token {
		switch {
		case char <= ' ', 0x7F <= char && char <= 0xA0, char == 0xAD, char > softHyphenStandIn:
			return token
		case char == softHyphenStandIn:
			char = 0xAD
		case char >= deleteStandIn:
			char -= deleteStandIn - 0x7F
		case char >= firstStandIn:
			char -= firstStandIn
		}
		bytes = append(bytes, byte(char))
	}
	return string(bytes)
}
