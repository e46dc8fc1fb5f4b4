package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// o200kPattern is the one of gpt-oss's tokenizer.json.
const o200kPattern = `[^\r\n\p{L}\p{N}]?` + o200kUpper + `*` + o200kLower + `+` + kimiContraction +
	`|[^\r\n\p{L}\p{N}]?` + o200kUpper + `+` + o200kLower + `*` + kimiContraction +
	`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`

const o200kUpper, o200kLower = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`

var (
	splitKimi  splitter = wordScanner{hanApart: true, afterSymbols: "\r\n"}.split
	splitO200k splitter = wordScanner{afterSymbols: "\r\n/"}.split
)

// A wordScanner follows o200k's pattern or Kimi's, which descends from it, in time linear in the text.
// The first of these alternatives to match makes the next word:
//
//	\p{Han}+, if hanApart
//	[^\r\n\p{L}\p{N}]? upper* lower+ contraction?
//	[^\r\n\p{L}\p{N}]? upper+ lower* contraction?
//	\p{N}{1,3}
//	[ ]? [^\s\p{L}\p{N}]+ afterSymbols*
//	\s* [\r\n]+
//	\s+ (?!\S)
//	\s+
//
// A scanner, unlike a regular expression, can use the Unicode version that tiktoken has.
type wordScanner struct {
	// Unless hanApart, Han letters are like any others without case.
	hanApart     bool
	afterSymbols string
}

func (s wordScanner) split(text string, _ bool, next func(string) error) (err error) {
	for text != "" && err == nil {
		end := s.wordEnd(text)
		err, text = next(text[:end]), text[end:]
	}
	return err
}

func (s wordScanner) wordEnd(text string) int {
	first, size := s.classAt(text, 0)
	if first.has(han) {
		return s.skipAll(text, 0, han)
	}
	prefix := 0
	if !first.has(newline | letter | number) {
		prefix = size
	}
	// A combining mark can be the prefix or part of the word, so each form is tried both ways.
	for _, form := range [...]func(string, int) int{s.lowerWordEnd, s.upperWordEnd} {
		for _, start := range [...]int{prefix, 0} {
			if end := form(text, start); end > start {
				return skipContraction(text, end)
			}
		}
	}
	if first.has(number) {
		return s.numberEnd(text)
	}
	if end := s.punctuationEnd(text); end > 0 {
		return end
	}
	return s.spaceEnd(text)
}

// lowerWordEnd matches upper* lower+, and returns start if there is no match.
func (s wordScanner) lowerWordEnd(text string, start int) int {
	end := start
	for at := start; ; {
		class, size := s.classAt(text, at)
		switch {
		case class.has(upper):
			if at += size; class.has(lower) {
				end = at // where the word ends if no lower-case letter follows
			}
		case class.has(lower):
			return s.skipAll(text, at, lower)
		default:
			return end
		}
	}
}

// upperWordEnd matches upper+ lower* where lowerWordEnd has failed, so lower* is empty.
func (s wordScanner) upperWordEnd(text string, start int) int { return s.skipAll(text, start, upper) }

// contractions match in either case. The long s is a case of s with a length of its own.
var contractions = [...]string{"'s", "'ſ", "'t", "'re", "'ve", "'m", "'ll", "'d"}

func skipContraction(text string, at int) int {
	if !strings.HasPrefix(text[at:], "'") {
		return at
	}
	for _, contraction := range contractions {
		if end := at + len(contraction); end <= len(text) && strings.EqualFold(text[at:end], contraction) {
			return end
		}
	}
	return at
}

func (s wordScanner) numberEnd(text string) int {
	end := 0
	for range 3 {
		if class, size := s.classAt(text, end); class.has(number) {
			end += size
		}
	}
	return end
}

// punctuationEnd returns 0 if there is no match.
func (s wordScanner) punctuationEnd(text string) int {
	symbols := strings.TrimPrefix(text, " ")
	rest := strings.TrimLeftFunc(symbols, func(char rune) bool { return !classOf(char).has(space | letter | number) })
	if len(rest) == len(symbols) {
		return 0
	}
	return len(text) - len(strings.TrimLeft(rest, s.afterSymbols))
}

func (s wordScanner) spaceEnd(text string) int {
	end := s.skipAll(text, 0, space)
	if last := strings.LastIndexAny(text[:end], "\r\n"); last >= 0 {
		return last + 1
	}
	if _, size := utf8.DecodeLastRuneInString(text[:end]); size < end && end < len(text) {
		return end - size // the last space may begin the next word
	}
	return end
}

// skipAll returns the end of the run of a class that starts at a byte offset.
func (s wordScanner) skipAll(text string, at int, wanted charClass) int {
	for {
		class, size := s.classAt(text, at)
		if !class.has(wanted) {
			return at
		}
		at += size
	}
}

// classAt returns the class and size of the character at a byte offset: zeros at the text's end.
func (s wordScanner) classAt(text string, at int) (charClass, int) {
	if at == len(text) {
		return 0, 0
	}
	char, size := utf8.DecodeRuneInString(text[at:])
	class := classOf(char)
	if class.has(han) && !s.hanApart {
		if class &^= han; class.has(letter) || unicode.IsMark(char) {
			class |= upper | lower
		}
	}
	return class, size
}
