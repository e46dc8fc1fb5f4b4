package parser

import (
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

func kimiFormat() *Format {
	return &Format{
		RenameCalls: withKimiIDs,
		shownBy:     func(_, history string) bool { return strings.Contains(history, tokenizer.KimiCallBegin) },
		markers:     []string{tokenizer.KimiSectionBegin, tokenizer.KimiSectionEnd, tokenizer.KimiCallBegin, tokenizer.KimiArguments, tokenizer.KimiCallEnd},
		openers:     []string{tokenizer.KimiSectionBegin, tokenizer.KimiCallBegin},
		innerMarker: tokenizer.KimiArguments,
		newReader: func(out sink, tools []message.Tool) callReader {
			return &kimiReader{out: out, names: newKimiNames(tools)}
		},
		newIDs:      kimiIDsAfter,
		callGrammar: kimiGrammar,
	}
}

var kimiWords = regexp.MustCompile(`^[^\s{]+(?: [^\s{]+)*$`)

// isKimiName reports whether a name can be read back from an id. Every marker of a call begins with <|.
func isKimiName(name string) bool {
	return kimiWords.MatchString(name) && !strings.Contains(name, "<|") && !namelessID.MatchString(kimiID(name, 0))
}

func kimiGrammar(tools []callable, most int) (*grammar.Grammar, error) {
	for _, tool := range tools {
		if !isKimiName(tool.name) {
			return nil, unwritable("tool name", tool.name)
		}
	}
	number := pattern(`[0-9]{1,6}`)
	named := eitherTool(tools, func(tool callable) *grammar.Grammar {
		return grammar.Sequence(grammar.Text(tool.name+":"), number, grammar.Marker(tokenizer.KimiArguments), tool.arguments)
	})
	call := grammar.Sequence(grammar.Marker(tokenizer.KimiCallBegin), grammar.Text(kimiIDPrefix), named, grammar.Marker(tokenizer.KimiCallEnd))
	return grammar.Sequence(grammar.Marker(tokenizer.KimiSectionBegin), grammar.Repeat(call, 1, most), grammar.Marker(tokenizer.KimiSectionEnd)), nil
}

// kimiReader reads Kimi K2's calls:
//
//	<|tool_calls_section_begin|>
//	<|tool_call_begin|>functions.NAME:N<|tool_call_argument_begin|>JSON<|tool_call_end|> ...
//	<|tool_calls_section_end|>
//
// Any one of the markers may be missing. Opening markers are held until they prove to lead to a
// call, and are text if they do not.
type kimiReader struct {
	out   sink
	names kimiNames
	// inSection is true from a section's first call until its end marker.
	inSection bool
	kimiCall
}

// kimiCall is the state of one possible call.
type kimiCall struct {
	state kimiState
	// held is what was written, and has not reached the sink.
	held []byte
	// These say what came before the id.
	afterCall, sectionOpened, callOpened bool
	// id is without the white space around it. spaced is true if some follows it.
	id     string
	spaced bool

	scanner jsonScanner
	// unsent is the part of the arguments that has not reached the sink.
	unsent       []byte
	hasArguments bool
}

type kimiState int

const (
	inText kimiState = iota
	inID
	inUnnamedArguments // the id names no tool, so the arguments must show that this is a call
	inArguments
	afterArguments // their JSON is complete, and the end marker is due
)

func (r *kimiReader) position() (jsonScanner, bool) { return r.scanner, r.state >= inArguments }

func (r *kimiReader) read(l lexeme) {
	switch {
	case l.kind == textLexeme:
		r.write(l.text)
	case l.kind == markerLexeme:
		r.marker(l.text)
	case r.state >= inUnnamedArguments:
		r.scanner.skipToken()
		r.hasArguments = r.hasArguments || r.state == inArguments
		r.unsent = append(r.unsent, l.text...)
		r.stream()
	}
}

func (r *kimiReader) marker(marker string) {
	beforeID := r.state == inID && r.id == "" && !r.callOpened
	switch {
	case marker == tokenizer.KimiCallBegin && beforeID:
		r.held, r.callOpened = append(r.held, marker...), true
	case marker == tokenizer.KimiCallBegin, marker == tokenizer.KimiSectionBegin:
		r.end()
		r.kimiCall = kimiCall{state: inID, held: []byte(marker), callOpened: marker == tokenizer.KimiCallBegin, sectionOpened: marker == tokenizer.KimiSectionBegin}
	case marker == tokenizer.KimiArguments && r.state == inID:
		r.held = append(r.held, marker...)
		r.endID(true)
	case marker == tokenizer.KimiCallEnd && r.state == inID:
		r.endID(false)
		r.marker(marker)
	case marker == tokenizer.KimiCallEnd && r.state >= inArguments:
		r.endCall()
	case marker == tokenizer.KimiSectionEnd && (r.inSection || r.state >= inArguments || beforeID && r.afterCall):
		r.end()
		r.out.source(marker)
		r.inSection = false
	case marker == tokenizer.KimiArguments && r.state >= inArguments:
		r.write(marker)
	default:
		r.end()
		r.out.text(marker)
	}
}

// write gives each state the part of text that belongs to it.
func (r *kimiReader) write(text string) {
	for text != "" {
		switch r.state {
		case inText:
			r.out.text(text)
			return
		case inID:
			text = r.writeID(text)
		default:
			text = r.writeArguments(text)
		}
	}
}

func (r *kimiReader) writeID(text string) (rest string) {
	for at, char := range text {
		switch {
		case strings.ContainsRune(pyjson.Space, char):
			r.spaced = r.id != ""
		case char == '{':
			r.endID(false)
			return text[at:]
		case !r.names.continues(r.id, r.spaced, char):
			r.end()
			return text[at:]
		case r.spaced:
			r.id, r.spaced = r.id+" "+string(char), false
		default:
			r.id += string(char)
		}
		r.held = append(r.held, string(char)...)
	}
	return ""
}

// endID decides whether a call begins. If markers are missing, the id must be closer to the standard form.
func (r *kimiReader) endID(argumentsMarked bool) {
	name, certain := r.names.byID(r.id)
	switch {
	case certain && (r.callOpened || argumentsMarked || isKimiID(r.id, name)):
		r.beginCall(name)
		r.state = inArguments
	case r.callOpened && argumentsMarked:
		r.state = inUnnamedArguments
	default:
		r.end()
	}
}

func (r *kimiReader) beginCall(name string) {
	r.out.beginCall(r.id, name)
	r.out.source(drain(&r.held))
	r.inSection = r.inSection || r.sectionOpened
}

func (r *kimiReader) writeArguments(text string) (rest string) {
	for i := range len(text) {
		b := text[i]
		if !r.hasArguments && !isSpaceByte(b) {
			if r.state == inUnnamedArguments && b != '{' {
				r.end()
				return text[i:]
			}
			r.hasArguments = true
		}
		r.held, r.unsent = append(r.held, b), append(r.unsent, b)
		if r.scanner.step(b) && r.state != afterArguments {
			r.endArguments()
			return text[i+1:]
		}
	}
	r.stream()
	return ""
}

func (r *kimiReader) endArguments() {
	if r.state == inUnnamedArguments {
		name := r.names.byArguments(r.id, r.unsent)
		if name == "" {
			r.end()
			return
		}
		r.beginCall(name)
	}
	r.send()
	r.state = afterArguments
}

// stream sends what is known to be arguments.
func (r *kimiReader) stream() {
	if r.state == inArguments {
		r.send()
	}
}

func (r *kimiReader) send() {
	r.out.source(drain(&r.held))
	r.out.arguments(drain(&r.unsent))
}

// endCall takes the end marker, which shows that all before it was meant as arguments.
func (r *kimiReader) endCall() {
	if !r.hasArguments {
		r.unsent = append(r.unsent, "{}"...)
	}
	r.held = append(r.held, tokenizer.KimiCallEnd...)
	r.send()
	r.kimiCall = kimiCall{state: inID, afterCall: true}
}

func (r *kimiReader) end() {
	if r.state == inArguments {
		r.out.brokenOff()
	}
	r.out.text(string(r.held))
	r.kimiCall = kimiCall{}
}
