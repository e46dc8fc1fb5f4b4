package parser

import (
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// A headedSyntax is a format in which a head of markers names the tool, and a JSON object follows.
type headedSyntax struct {
	// head matches all that comes before the object. It has the group name, and may have id.
	head *regexp.Regexp
	// A head begins at an opener. section may stand before it, and opens a call by itself too.
	section, opener string
	// closers may follow the object, after white space and the characters of fence.
	closers []string
	fence   string
}

// headName matches a tool's name in a head.
const headName = "(?P<name>[^\\s{<\\[`](?:[^\\n{<\\[`]*[^\\s{<\\[`])?)"

// maxHead is how many bytes may wait to see whether they are a head.
const maxHead = 512

// parse returns what a head says. The name is empty if it is no head.
func (s *headedSyntax) parse(head string) (id, name string) {
	groups := s.head.FindStringSubmatch(head)
	if groups == nil || len(head) > maxHead {
		return "", ""
	}
	if i := s.head.SubexpIndex("id"); i >= 0 {
		id = groups[i]
	}
	return id, groups[s.head.SubexpIndex("name")]
}

var isHeadName = regexp.MustCompile(`^` + headName + `$`).MatchString

// checkHeadNames refuses a name that could not be read back from a head.
func checkHeadNames(tools []callable) error {
	for _, tool := range tools {
		if !isHeadName(tool.name) || len(tool.name) > maxHead/2 {
			return unwritable("tool name", tool.name)
		}
	}
	return nil
}

func (s *headedSyntax) newReader(out sink, _ []message.Tool) callReader {
	return &headedReader{headedSyntax: s, out: out}
}

// headedReader reads the calls of a headedSyntax. Their closers may be missing.
type headedReader struct {
	*headedSyntax
	out   sink
	state headedState
	// held is the head so far, or the layout after a call.
	held    []byte
	scanner jsonScanner
}

type headedState int

const (
	outsideCall headedState = iota
	inHead
	inObject
	beforeCloser
	afterCloser
)

func (r *headedReader) read(l lexeme) {
	switch {
	case l.kind == textLexeme:
		r.write(l.text)
	case l.kind == markerLexeme:
		r.marker(l.text)
	case r.state == inObject:
		r.scanner.skipToken()
		r.out.arguments(l.text)
	}
}

func (r *headedReader) marker(marker string) {
	closes := slices.Contains(r.closers, marker)
	switch {
	case marker == r.opener && r.state == inHead && strings.TrimSpace(string(r.held)) == r.section:
		r.held = append(r.held, marker...)
	case marker == r.opener, marker == r.section:
		r.end()
		r.state, r.held = inHead, []byte(marker)
	case !closes:
		r.write(marker)
	case r.state == inHead:
		if r.begin() {
			r.out.arguments("{}")
		}
		r.marker(marker)
	case r.state == outsideCall:
		r.out.text(marker)
	default:
		r.out.source(drain(&r.held) + marker)
		r.state, r.scanner = afterCloser, jsonScanner{}
	}
}

func (r *headedReader) write(text string) {
	for text != "" {
		switch b := text[0]; {
		case r.state == outsideCall:
			r.out.text(text)
			return
		case r.state == inObject:
			text = r.writeObject(text)
		case r.state == inHead && b == '{':
			r.begin()
		case r.state == inHead && len(r.held) < maxHead,
			r.state > inObject && isSpaceByte(b),
			r.state == beforeCloser && strings.IndexByte(r.fence, b) >= 0:
			r.held, text = append(r.held, b), text[1:]
		default:
			r.end()
		}
	}
}

// begin ends the head, and reports whether it was one.
func (r *headedReader) begin() bool {
	id, name := r.parse(string(r.held))
	if name == "" {
		r.end()
		return false
	}
	r.out.beginCall(id, name)
	r.out.source(drain(&r.held))
	r.state = inObject
	return true
}

func (r *headedReader) writeObject(text string) (rest string) {
	n := 0
	for ; n < len(text) && r.state == inObject; n++ {
		if r.scanner.step(text[n]) {
			r.state = beforeCloser
		}
	}
	r.out.source(text[:n])
	r.out.arguments(text[:n])
	return text[n:]
}

func (r *headedReader) position() (jsonScanner, bool) { return r.scanner, r.state >= inObject }

func (r *headedReader) end() {
	switch r.state {
	case inObject:
		r.out.brokenOff()
	case beforeCloser:
		fenced := strings.TrimRight(string(r.held), " \t\r\n")
		r.out.source(fenced)
		r.held = r.held[len(fenced):]
	}
	r.out.text(drain(&r.held))
	r.state, r.scanner = outsideCall, jsonScanner{}
}
