package tokenizer

import "unicode/utf8"

// A byte-level vocabulary spells each byte as one printable character, as GPT-2 does: printable
// Latin-1 stands for itself, and the other 68 bytes are numbered from U+0100 in order.
var charOfByte, byteOfChar = func() (chars [256]rune, bytes [0x100 + 68]byte) {
	standIn := rune(0x100)
	for value := range rune(len(chars)) {
		if chars[value] = value; value <= ' ' || 0x7F <= value && value <= 0xA0 || value == 0xAD {
			chars[value], standIn = standIn, standIn+1
		}
		bytes[chars[value]] = byte(value)
	}
	return chars, bytes
}()

func spellBytes(text string) string {
	spelled := make([]byte, 0, 2*len(text))
	for i := range len(text) {
		spelled = utf8.AppendRune(spelled, charOfByte[text[i]])
	}
	return string(spelled)
}

// unspellBytes undoes spellBytes. A token with any other character stands for itself.
func unspellBytes(token string) string {
	bytes := make([]byte, 0, 32)
	for _, char := range token {
		if int(char) >= len(byteOfChar) || charOfByte[byteOfChar[char]] != char {
			return token
		}
		bytes = append(bytes, byteOfChar[char])
	}
	return string(bytes)
}
