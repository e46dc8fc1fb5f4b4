package tokenizer

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// nfc returns Normalization Form C. x/text breaks a run of more than 30 combining marks with a
// grapheme joiner, which tokenizers does not, so such text takes a slow path.
func nfc(text string) string {
	normal := norm.NFC.String(text)
	if strings.Count(normal, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return normal
	}
	return compose(decompose(text))
}

// classedRune is a character with its canonical combining class; 0 marks a starter.
type classedRune struct {
	char  rune
	class uint8
}

// decompose returns Normalization Form D.
func decompose(text string) []classedRune {
	var runes []classedRune
	for _, composed := range text {
		for _, char := range norm.NFD.String(string(composed)) {
			runes = append(runes, classedRune{char, norm.NFD.PropertiesString(string(char)).CCC()})
		}
	}
	for start := 0; start < len(runes); {
		end := start
		for end < len(runes) && runes[end].class != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b classedRune) int { return cmp.Compare(a.class, b.class) })
		start = end + 1
	}
	return runes
}

// compose is the canonical composition algorithm of the Unicode standard.
func compose(runes []classedRune) string {
	var out []rune
	starter, lastClass := -1, uint8(0)
	for _, next := range runes {
		if starter >= 0 && (starter == len(out)-1 || lastClass < next.class) {
			if joined := []rune(norm.NFC.String(string([]rune{out[starter], next.char}))); len(joined) == 1 {
				out[starter] = joined[0]
				continue
			}
		}
		if next.class == 0 {
			starter = len(out)
		}
		out, lastClass = append(out, next.char), next.class
	}
	return string(out)
}
