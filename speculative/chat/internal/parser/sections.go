package parser

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A section is what the text at some place in an answer belongs to.
type section int

const (
	betweenSections section = iota // text here is content, but white space is layout
	headerSection                  // only where a prompt ends
	reasoningSection
	contentSection
	argumentSection
)

// A sectionSyntax is a format in which every part of an answer follows a header that says what it is. A header is
// made of special tokens and words. Text that spells a marker is always text, so no lookahead is needed.
type sectionSyntax struct {
	// A header begins at one of openers, may have inner markers, and ends at the terminator.
	openers, inner []string
	terminator     string
	// closers end a section without a header.
	closers []string
	// endings maps each way that a prompt may end to the section that follows. No ending is a suffix of another.
	endings map[string]section
	// joiner stands between two sections of one kind.
	joiner string

	newHeaders func(*sectionReader) headerReader
	// answer is the grammar of a whole answer. calls is nil if there may be none.
	answer func(r Request, first section, calls *grammar.Grammar) *grammar.Grammar
}

// first returns the section in which the answer to a request begins.
func (s *sectionSyntax) first(tokens *tokenizer.Tokenizer, r Request) section {
	switch r.Continues {
	case message.InReasoning:
		return reasoningSection
	case message.InContent:
		return contentSection
	}
	const longestEnding = 32 // in bytes, and so in tokens
	var tail strings.Builder
	for _, id := range r.Prompt[max(len(r.Prompt)-longestEnding, 0):] {
		tail.WriteString(tokens.Pieces.At(id).Bytes)
	}
	for ending, first := range s.endings {
		if strings.HasSuffix(tail.String(), ending) {
			return first
		}
	}
	return betweenSections
}

func (f *Format) sectionGrammar(ctx context.Context, tokens *tokenizer.Tokenizer, r Request) (calls *grammar.Grammar, err error) {
	if r.mayCall() {
		if _, calls, err = f.allowedCalls(ctx, r); err != nil {
			return nil, err
		}
	}
	return f.sections.answer(r, f.sections.first(tokens, r), calls), nil
}

// A header is a list of markers, each with the text after it. The first has no marker if the prompt did.
type header []headerPart

type headerPart struct {
	marker string
	text   []byte
}

func (h header) String() (text string) {
	for _, part := range h {
		text += part.marker + string(part.text)
	}
	return text
}

// A headerReader acts on the headers of one format, and writes the arguments of its calls.
type headerReader interface {
	// header is given the terminator, or nothing if that is missing.
	header(h header, terminator string)
	// isLayout reports whether a header that was cut off has only the format's own words.
	isLayout(h header) bool
	arguments(text string)
	// endCall ends the latest call if that is still open. It is not complete if the answer was cut off.
	endCall(complete bool)
}

// sectionReader reads an answer in a [sectionSyntax]. It keeps the white space within reasoning and content. In a
// damaged answer:
//
//   - A section without its closing marker runs up to the next section, so a call ends open reasoning.
//   - Text outside any section is content.
//   - A header that is cut off is dropped if it has only the format's own words, and is text otherwise.
type sectionReader struct {
	*sectionSyntax
	out     *answer
	headers headerReader
	// Unless mayCall, calls stay in the text. masked is that of the [Request].
	mayCall, masked bool

	section section
	// held is the header so far, or nil outside one. It has size bytes.
	held header
	size int
	// written has the kinds of section that have had text, and joined is true once the current one has.
	written [argumentSection]bool
	joined  bool
}

func newSectionReader(out *answer, syntax *sectionSyntax, first section, request Request) *sectionReader {
	r := &sectionReader{sectionSyntax: syntax, out: out, mayCall: request.mayCall(), masked: request.Masked}
	if r.headers = syntax.newHeaders(r); first == headerSection {
		r.held = header{{}}
	} else {
		r.enter(first)
	}
	return r
}

func (r *sectionReader) read(l lexeme) {
	switch {
	case slices.ContainsFunc(r.inner, l.is) && r.held != nil && r.size < maxHead:
		r.held, r.size = append(r.held, headerPart{marker: l.text}), r.size+len(l.text)
	case slices.ContainsFunc(r.openers, l.is):
		r.endHeader("")
		r.held, r.size = header{{marker: l.text}}, len(l.text)
	case slices.ContainsFunc(r.closers, l.is):
		r.endHeader("")
		r.headers.endCall(true)
		r.enter(betweenSections)
	case r.held != nil && l.is(r.terminator):
		r.endHeader(l.text)
	case r.held != nil:
		r.hold(l.visible())
	case r.section == argumentSection:
		r.write(l.text)
	default:
		r.write(l.visible())
	}
}

// hold adds text to the header, and gives up on one that is too long.
func (r *sectionReader) hold(text string) {
	n := min(len(text), max(maxHead-r.size, 0))
	for n < len(text) && !utf8.RuneStart(text[n]) {
		n++
	}
	last := &r.held[len(r.held)-1]
	if last.text, r.size = append(last.text, text[:n]...), r.size+n; n < len(text) {
		r.endHeader("")
		r.write(text[n:])
	}
}

func (r *sectionReader) endHeader(terminator string) {
	if held := r.held; held != nil {
		r.held = nil
		r.headers.header(held, terminator)
	}
}

// enter begins a section. The reasoning's tokens include the headers between it and the content.
func (r *sectionReader) enter(next section) {
	if next == reasoningSection || r.section == reasoningSection || next == contentSection && r.out.reasoned > 0 {
		r.out.countReasoning()
	}
	r.out.counted = r.out.counted || next == contentSection
	r.section, r.joined = next, false
}

func (r *sectionReader) beginCall(name string) {
	r.out.counted = true
	r.out.beginCall("", name)
	r.out.content.skip = "" // since the layout after a call is in no section
}

// write adds text to the current section.
func (r *sectionReader) write(text string) {
	switch r.section {
	case argumentSection:
		if text != "" {
			r.headers.arguments(text)
		}
	case betweenSections:
		if text = strings.TrimLeft(text, pyjson.Space); text != "" {
			r.out.counted = true
			r.enter(contentSection)
			r.write(text)
		}
	default:
		r.writeProse(text)
	}
}

func (r *sectionReader) writeProse(text string) {
	if text == "" {
		return
	}
	if r.written[r.section] && !r.joined {
		text = r.joiner + text
	}
	if r.written[r.section], r.joined = true, true; r.section == reasoningSection {
		r.out.reasoning.add(text)
	} else {
		r.out.content.add(text)
	}
}

func (r *sectionReader) end(truncated bool) {
	switch {
	case !truncated:
		r.endHeader("")
	case r.held != nil && !r.masked && !r.headers.isLayout(r.held):
		r.write(r.held.String())
	}
	r.held = nil
	if r.headers.endCall(!truncated); r.section == reasoningSection || r.out.reasoned > 0 {
		r.out.countReasoning()
	}
}
