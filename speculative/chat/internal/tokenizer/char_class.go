package tokenizer

import (
	"sort"
	"unicode"
)

// charClass is the set of the classes in Kimi's split pattern that a character belongs to.
type charClass uint8

const (
	// upper and lower leave out Han. Letters without case, and combining marks, are both.
	upper charClass = 1 << iota
	lower
	han
	letter
	number
	space
	newline
)

func (c charClass) has(anyOf charClass) bool { return c&anyOf != 0 }

type classRange struct {
	first, last rune
	class       charClass
}

var latin1Classes = func() (classes [unicode.MaxLatin1 + 1]charClass) {
	for char := range classes {
		classes[char] = classInGo(rune(char))
	}
	return classes
}()

func classOf(char rune) charClass {
	if char <= unicode.MaxLatin1 {
		return latin1Classes[char]
	}
	if class := classInGo(char); class != 0 {
		return class
	}
	i := sort.Search(len(newerClasses), func(i int) bool { return newerClasses[i].last >= char })
	if i < len(newerClasses) && newerClasses[i].first <= char {
		return newerClasses[i].class
	}
	return 0
}

// classInGo goes by the standard library's Unicode tables.
func classInGo(char rune) charClass {
	var class charClass
	switch {
	case char == '\r' || char == '\n':
		return space | newline
	case unicode.IsSpace(char):
		return space
	case unicode.Is(unicode.Lo, char) || unicode.Is(unicode.Lm, char):
		class = letter | upper | lower
	case unicode.IsLower(char):
		class = letter | lower
	case unicode.IsUpper(char) || unicode.IsTitle(char):
		class = letter | upper
	case unicode.IsMark(char):
		class = upper | lower
	case unicode.IsNumber(char):
		class = number
	}
	if unicode.Is(unicode.Han, char) {
		return class&^(upper|lower) | han
	}
	return class
}
