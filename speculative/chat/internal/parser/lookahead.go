package parser

import "strings"

// lookahead decides whether a marker is within a JSON string, or follows a string whose closing quote is missing.
// It reads on to the next quote. The quote was missing if there is no next one, or if JSON cannot continue after
// it. The marker then ends the call, and later calls are read as usual.
type lookahead struct {
	// held begins with the marker.
	held    []lexeme
	size    int // of held, in bytes
	scanner jsonScanner
	// hurried is true if waiting holds back arguments that may be valid, so the wait is limited to maxLookahead. A
	// string with a raw line break is not valid, and has no limit.
	hurried bool
	// suspect is true if the marker looks like the end of a call: a closing bracket is before it, or a marker after
	// it.
	suspect bool
}

type verdict int

const (
	unknown  verdict = iota
	quoted           // the marker is text, as are all that are held
	unquoted         // the string should have ended before the marker
)

// maxLookahead is how many bytes of arguments may be held back. That is enough to reach the next call's first
// quote.
const maxLookahead = 512

func newLookahead(marker lexeme, at jsonScanner, streaming bool) *lookahead {
	a := &lookahead{held: []lexeme{marker}, scanner: at, hurried: streaming && !at.lineBroken, suspect: at.last == '}' || at.last == ']'}
	a.scanner.skipToken()
	return a
}

// add returns the verdict if l decides it, and otherwise holds l.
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

// end gives the verdict at the end of the answer. A string that was cut off may have been valid.
func (a *lookahead) end(truncated bool) verdict {
	if !a.scanner.inString || truncated && !a.scanner.lineBroken {
		return quoted
	}
	return unquoted
}
