package pyjinja

import (
	"iter"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A str is a Python string. It records which of its bytes are the template's own text, which a template cannot
// observe.
type str struct {
	text string
	own  []span // in order, with gaps between them
	// safe is true of jinja2's Markup, which escapes HTML in any other string that is added to it.
	safe bool
}

type span struct{ from, to int }

func plain(text string) str { return str{text: text} }

func ownText(text string) str {
	if text == "" {
		return str{}
	}
	return str{text: text, own: []span{{0, len(text)}}}
}

func (s str) withSafety(safe bool) str { return str{s.text, s.own, safe} }

// cut returns the bytes from one offset to another.
func (s str) cut(from, to int) str {
	if to-from == len(s.text) {
		return s
	}
	part := str{text: s.text[from:to], safe: s.safe}
	first := sort.Search(len(s.own), func(i int) bool { return s.own[i].to > from })
	for _, o := range s.own[first:] {
		if o.from >= to || from == to {
			break
		}
		part.own = append(part.own, span{max(o.from, from) - from, min(o.to, to) - from})
	}
	return part
}

// runs yields the text in pieces, and whether each is the template's own.
func (s str) runs() iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		done := 0
		for _, o := range s.own {
			if o.from > done && !yield(s.text[done:o.from], false) || !yield(s.text[o.from:o.to], true) {
				return
			}
			done = o.to
		}
		if done < len(s.text) {
			yield(s.text[done:], false)
		}
	}
}

// convert applies a mapping of characters.
func (s str) convert(mapping func(string) string) str {
	var b builder
	for text, own := range s.runs() {
		b.write(mapping(text), own)
	}
	return b.str().withSafety(s.safe)
}

// offset returns where a character begins, counting from the end if index is negative. If there is no
// such character, it returns the nearer end.
func (s str) offset(index int) (at int, found bool) {
	if index >= 0 {
		for at = range s.text {
			if index--; index < 0 {
				return at, true
			}
		}
		return len(s.text), false
	}
	for at = len(s.text); index < 0 && at > 0; index++ {
		_, size := utf8.DecodeLastRuneInString(s.text[:at])
		at -= size
	}
	return at, index == 0
}

// charAt returns the character that begins at an offset.
func (s str) charAt(at int) str {
	_, size := utf8.DecodeRuneInString(s.text[at:])
	return s.cut(at, at+size)
}

// escaped is markupsafe's escape.
func (s str) escaped() str {
	if s.safe {
		return s
	}
	return s.convert(htmlEscapes.Replace).withSafety(true)
}

var htmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "'", "&#39;", `"`, "&#34;")

// isSpace is Python's. Go's white space lacks U+001C to U+001F.
func isSpace(char rune) bool { return unicode.IsSpace(char) || char >= 0x1c && char <= 0x1f }

// A builder joins strings. The result is not safe.
type builder struct {
	text strings.Builder
	own  []span
}

func (b *builder) len() int { return b.text.Len() }
func (b *builder) str() str { return str{text: b.text.String(), own: b.own} }

func (b *builder) claim(from, to int) {
	if last := len(b.own) - 1; last >= 0 && b.own[last].to == from {
		b.own[last].to = to
	} else if from < to {
		b.own = append(b.own, span{from, to})
	}
}

func (b *builder) write(text string, own bool) {
	if own {
		b.claim(b.len(), b.len()+len(text))
	}
	b.text.Grow(len(text)) // which doubles, where appending would add a quarter
	b.text.WriteString(text)
}

func (b *builder) add(s str) {
	for _, o := range s.own {
		b.claim(b.len()+o.from, b.len()+o.to)
	}
	b.write(s.text, false)
}

func concatenate(left, right str) str {
	var b builder
	b.text.Grow(len(left.text) + len(right.text))
	b.own = make([]span, 0, len(left.own)+len(right.own))
	b.add(left)
	b.add(right)
	return b.str()
}
