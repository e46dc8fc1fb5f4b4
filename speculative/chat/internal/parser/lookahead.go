package parser

import "strings"

// lookahead tells a marker within a JSON string from one after a string whose closing quote is
// missing. It reads on to the next quote, which ends the string only if JSON can continue after it.
type lookahead struct {
	// held begins with the marker.
	held    []lexeme
	size    int // of held, in bytes
	scanner jsonScanner
	// hurried is true if waiting holds back arguments that may be sound.
	hurried bool
	// suspect is true if the marker has a closing bracket before it or a marker after it, as a call's end has.
	suspect bool
}

type verdict int

const (
	unknown  verdict = iota
	quoted           // the marker is text, as are all that are held
	unquoted         // the string should have ended before the marker
)

// maxLookahead is how many bytes of arguments may wait. It reaches the first quote of a next call.
const maxLookahead = 512

func newLookahead(marker lexeme, at jsonScanner, streaming bool) *lookahead {
	a := &lookahead{held: []lexeme{marker}, scanner: at, hurried: streaming && !at.lineBroken, suspect: at.last == '}' || at.last == ']'}
	a.scanner.skipToken()
	return a
}

// add holds l, unless it brings the verdict.
func (a *lookahead) add(l lexeme) verdict {
	if l.kind == textLexeme {
		for i := range len(l.text) {
			if v := a.step(l.text[i]); v != unknown {
				return v
			}
		}
	} else {
		if a.size += len(l.text); !a.scanner.inString || a.overdue() {
			return quoted
		}
		a.suspect = a.suspect || l.kind == markerLexeme
		a.scanner.skipToken()
	}
	a.held = append(a.held, l)
	return unknown
}

func (a *lookahead) step(b byte) verdict {
	a.size++
	switch {
	case a.overdue():
		return quoted
	case isSpaceByte(b):
	case !a.scanner.inString && strings.IndexByte(",:]}", b) < 0:
		return unquoted
	case !a.scanner.inString, a.hurried && !a.suspect:
		return quoted
	}
	a.scanner.step(b)
	a.hurried = a.hurried && !a.scanner.lineBroken
	return unknown
}

func (a *lookahead) overdue() bool { return a.hurried && a.size > maxLookahead }

// end gives the verdict at the end of the answer. A string that was cut off may have been sound.
func (a *lookahead) end(truncated bool) verdict {
	if !a.scanner.inString || truncated && !a.scanner.lineBroken {
		return quoted
	}
	return unquoted
}
