package matcher

import (
	"cmp"
	"strings"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A style is the white space after an opening bracket, and so before the closing one.
type style uint8

const (
	unseen style = iota
	tight
	padded // one space
	broken // a line break, as after each comma
)

// A layout is how an output has used the optional white space of JSON so far.
type layout struct {
	// styles has two bits for each bracket that is open, the innermost lowest.
	styles uint64
	depth  int16
	// The last line began with indent spaces or tabs, at lineDepth. A level is unit wide.
	lineDepth, indent, unit int16
	tabs                    bool
	// These are the last of their kinds. A comma's is from within a line.
	object, array, colon, comma style

	// before is the last byte outside a gap, and the others describe the white space since.
	before        byte
	breaks, width uint8
}

// newLayout has what is commonest: an answer that begins with JSON is indented by two spaces.
func newLayout() layout { return layout{unit: 2, object: broken} }

func isSpace(b byte) bool  { return b == ' ' || b == '\n' || b == '\t' }
func isOpener(b byte) bool { return b == '{' || b == '[' }
func isCloser(b byte) bool { return b == '}' || b == ']' }

// add moves past a byte, given whether the grammar had a gap before it and has one after it.
func (l *layout) add(b byte, gapBefore, gapAfter bool) {
	switch {
	case gapBefore && b == '\n':
		l.breaks, l.width = l.breaks+1, 0
		return
	case gapBefore && isSpace(b):
		if l.width++; l.breaks > 0 {
			l.tabs = b == '\t'
		}
		return
	case gapBefore:
		l.closeGap(b)
	case l.before == 0 && !isOpener(b):
		l.object = unseen // within other text, as in a call, JSON tends to be on one line
	}
	if isOpener(b) && gapAfter {
		l.styles, l.depth = l.styles<<2, l.depth+1
	}
	l.before, l.breaks, l.width = b, 0, 0
}

// closeGap learns from the gap that next ends.
func (l *layout) closeGap(next byte) {
	seen := tight
	if l.breaks > 0 {
		seen = broken
	} else if l.width > 0 {
		seen = padded
	}
	switch {
	case isCloser(next):
		l.styles, l.depth = l.styles>>2, max(l.depth-1, 0)
	case l.before == '{':
		l.object, l.styles = seen, l.styles|uint64(seen)
	case l.before == '[':
		l.array, l.styles = seen, l.styles|uint64(seen)
	case l.before == ':':
		l.colon = seen
	case l.before == ',' && seen != broken:
		l.comma = seen
	case l.before == ',':
		l.styles |= uint64(broken)
	}
	if seen == broken {
		if levels := l.depth - l.lineDepth; levels != 0 {
			l.unit = max((int16(l.width)-l.indent)/levels, 0)
		}
		l.lineDepth, l.indent = l.depth, int16(l.width)
	}
}

// guess returns the rest of the gap that the output is in, given the byte after it, or 0 if that is not known.
func (l *layout) guess(next byte) (space string, ok bool) {
	inner, depth := style(l.styles&3), l.depth
	var wanted style
	switch {
	case isCloser(next):
		wanted, depth = inner, depth-1
	case l.before == '{':
		wanted = l.object
	case l.before == '[':
		wanted = cmp.Or(l.array, l.object)
	case l.before == ':':
		wanted = cmp.Or(l.colon, l.comma, padded)
	case l.before == ',' && inner == broken:
		wanted = broken
	case l.before == ',':
		wanted = cmp.Or(l.comma, l.colon, padded)
	case next == 0:
		return "", false
	}
	switch {
	case wanted == padded && l.breaks+l.width == 0:
		return " ", true
	case wanted != broken || l.breaks == 0 && l.width > 0:
		return "", true
	}
	fill := " "
	if l.tabs {
		fill = "\t"
	}
	width := int(l.indent) + int(depth-l.lineDepth)*int(l.unit) - int(l.width)
	if space = strings.Repeat(fill, min(max(width, 0), expr.MaxIndent)); l.breaks == 0 {
		space = "\n" + space
	}
	return space, true
}
