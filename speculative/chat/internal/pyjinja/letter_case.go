package pyjinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

func isLower(char rune) bool { return unicode.In(char, unicode.Ll, unicode.Other_Lowercase) }
func isUpper(char rune) bool { return unicode.In(char, unicode.Lu, unicode.Other_Uppercase) }
func isCased(char rune) bool { return isLower(char) || isUpper(char) || unicode.IsTitle(char) }

// Unlike those of package strings, these may map one character to several.
func toUpper(text string) string { return cases.Upper(language.Und).String(text) }
func toTitle(text string) string { return cases.Title(language.Und).String(text) }

// toLower gives a sigma its final form where Python does.
func toLower(text string) string {
	if !strings.Contains(text, "Σ") {
		return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
	}
	var lower strings.Builder
	for at, char := range text {
		if char != 'Σ' {
			lower.WriteString(toLower(string(char)))
			continue
		}
		before, _ := utf8.DecodeLastRuneInString(strings.TrimRightFunc(text[:at], isCaseIgnorable))
		after, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text[at+len("Σ"):], isCaseIgnorable))
		if isCased(before) && !isCased(after) {
			lower.WriteRune('ς')
		} else {
			lower.WriteRune('σ')
		}
	}
	return lower.String()
}

func isCaseIgnorable(char rune) bool {
	return unicode.In(char, unicode.Mn, unicode.Me, unicode.Cf, unicode.Lm, unicode.Sk) ||
		strings.ContainsRune("'.:\u00b7\u0387\u055f\u05f4\u2018\u2019\u2024\u2027\ufe13\ufe52\ufe55\uff07\uff0e\uff1a", char)
}

// recase is one of the methods upper, lower, capitalize and title.
func (s str) recase(name string) str {
	switch name {
	case "upper":
		return s.convert(toUpper)
	case "lower":
		lower := s.convert(toLower)
		lower.text = toLower(s.text) // both forms of sigma have the same length
		return lower
	}
	var b builder
	lower, inWord := s.recase("lower"), false
	done := 0 // in lower
	for at, char := range s.text {
		size := len(toLower(string(char)))
		if at == 0 || name == "title" && !inWord {
			b.add(s.charAt(at).convert(toTitle))
		} else {
			b.add(lower.cut(done, done+size))
		}
		done, inWord = done+size, isCased(char)
	}
	return b.str().withSafety(s.safe)
}

// titleWords is the title filter, whose words are not those of the method.
func (s str) titleWords() str {
	separates := func(char rune) bool { return isSpace(char) || strings.ContainsRune("-({[<", char) }
	var b builder
	for from := 0; from < len(s.text); {
		first := s.charAt(from)
		from += len(first.text)
		b.add(first.recase("upper"))
		if !strings.ContainsFunc(first.text, separates) {
			to := len(s.text) - len(strings.TrimLeftFunc(s.text[from:], func(char rune) bool { return !separates(char) }))
			b.add(s.cut(from, to).recase("lower"))
			from = to
		}
	}
	return b.str()
}
