package chat

import (
	"regexp"
	"slices"
	"strings"
)

// kimiParser reads Kimi K2's calls:
//
//	<|tool_calls_section_begin|>
//	<|tool_call_begin|>functions.NAME:N<|tool_call_argument_begin|>JSON<|tool_call_end|> ...
//	<|tool_calls_section_end|>
//
// Any one of the markers may be missing.
type kimiParser struct {
	out   *answer
	tools []Tool
	ids   *kimiIDs
	state kimiState
	// held is the text since the last marker, in the states that cannot yet place it.
	held []byte
	// called is true once the current section has a call.
	called bool
}

type kimiState int

const (
	outsideSection kimiState = iota
	betweenCalls
	inCallID
	inArguments
	inNamelessCall
)

func newKimiParser(out *answer, messages []Message, tools []Tool) *kimiParser {
	p := &kimiParser{out: out, tools: tools, ids: newKimiIDs(withKimiIDs(messages, false))}
	for _, m := range messages {
		p.ids.next += len(m.ToolCalls)
	}
	return p
}

func (p *kimiParser) inCall() bool { return p.state >= inCallID }

func (p *kimiParser) text(text string) {
	switch p.state {
	case outsideSection:
		p.out.addContent(text)
	case inArguments:
		p.out.addArguments(text)
	default:
		p.held = append(p.held, text...)
	}
}

func (p *kimiParser) marker(marker string, _ bool) {
	switch {
	case marker == kimiArguments:
		if p.state == betweenCalls || p.state == inCallID {
			p.beginCall(p.takeHeld())
		}
	case marker == kimiCallEnd && p.state == outsideSection:
	case marker == kimiCallBegin:
		p.endPart(marker)
		p.state = inCallID
	case marker == kimiSectionEnd:
		p.endPart(marker)
		p.state, p.called = outsideSection, false
	default:
		p.endPart(marker)
		p.state = betweenCalls
	}
}

// endPart places the text that marker ends.
func (p *kimiParser) endPart(marker string) {
	held := p.takeHeld()
	// Where only its end is marked, a call is told from stray text by its name.
	id := unmarkedID(held)
	if p.state == inCallID || p.state == betweenCalls && marker == kimiCallEnd && p.offers(p.functionName(id)) {
		p.beginCall(id)
		p.text(held[len(id):])
		held = p.takeHeld()
	}
	switch {
	case p.state == inArguments && marker == kimiCallEnd:
		p.out.completeCall()
	case p.state == inNamelessCall, marker == kimiCallEnd, marker == kimiSectionEnd && !p.called,
		strings.Contains(held, "{"), strings.Contains(held, kimiIDPrefix):
		// Other text between calls is stray, but this may have been meant as one.
		p.out.surface(held)
	}
}

// numberedID ends at the call's number.
var numberedID = regexp.MustCompile(`^([^{]*?:\d+)(?:$|[^\w:.-])`)

// unmarkedID returns the id of a call whose arguments, if it has any, lack their marker.
func unmarkedID(call string) string {
	if match := numberedID.FindStringSubmatch(call); match != nil {
		return match[1]
	}
	id, _, _ := strings.Cut(call, "{")
	return id
}

func (p *kimiParser) flush() {
	p.out.surface(p.takeHeld())
	p.state = outsideSection
}

func (p *kimiParser) takeHeld() string {
	held := string(p.held)
	p.held = p.held[:0]
	return held
}

// beginCall keeps the model's id if it is well-formed and new to the conversation.
func (p *kimiParser) beginCall(id string) {
	id = strings.TrimSpace(id)
	name := p.functionName(id)
	switch {
	case name == "":
		p.state, p.held = inNamelessCall, append(p.held, id...)
		return
	case isKimiID(id, name) && !p.ids.taken[id]:
		p.out.beginCall(p.ids.keep(id), name)
	default:
		p.out.beginCall(p.ids.fresh(name), name)
	}
	p.state, p.called = inArguments, true
}

// callNumber is what may follow the name in an id. Models sometimes put a word there.
var callNumber = regexp.MustCompile(`^:\s*[\w-]*$`)

// functionName drops an id's prefix and number. It keeps the last colon and what follows if that
// is no number, or if only the whole names a tool.
func (p *kimiParser) functionName(id string) string {
	whole := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(id), kimiIDPrefix))
	colon := strings.LastIndexByte(whole, ':')
	if colon < 0 || !callNumber.MatchString(whole[colon:]) {
		return whole
	}
	name := strings.TrimSpace(whole[:colon])
	if !p.offers(name) && p.offers(whole) {
		return whole
	}
	return name
}

func (p *kimiParser) offers(name string) bool {
	return slices.ContainsFunc(p.tools, func(tool Tool) bool { return tool.Name == name })
}
