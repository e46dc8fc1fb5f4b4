package parser

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// xmlReader reads the calls of [xmlFormat], and writes their arguments as JSON.
type xmlReader struct {
	out   sink
	tools []message.Tool
	// known holds the parameters of the tools that were called.
	known map[string]*xmlParameters

	state xmlState
	// held is what was written, and has not reached the sink. A name begins at held[nameAt].
	held   []byte
	nameAt int
	// parameters are those of the current call, which has members so far.
	parameters *xmlParameters
	members    int
	// stray is true if held has more than layout.
	stray bool
	value xmlValue
}

type xmlState int

const (
	outsideXML xmlState = iota
	beforeFunction
	inFunctionName
	betweenParameters
	inParameterName
	inParameter
	afterFunction
)

func (r *xmlReader) read(l lexeme) {
	switch {
	case l.kind == textLexeme:
		r.write(l.text)
	case r.state != inParameter && l.kind == markerLexeme:
		r.marker(l.text)
	case r.state != inParameter:
	case l.is(xmlParameterEnd) && r.value.mayEnd():
		r.out.source(l.text)
		r.out.arguments(r.value.end())
		r.state = betweenParameters
	default:
		r.out.source(l.visible())
		r.out.arguments(r.value.write(l.text))
	}
}

func (r *xmlReader) marker(marker string) {
	inCall := r.state >= betweenParameters
	switch {
	case marker == tokenizer.HermesBegin:
		r.end()
		r.state, r.held = beforeFunction, []byte(marker)
	case marker == xmlFunction:
		if r.state != beforeFunction {
			r.end()
		}
		r.beginName(inFunctionName, marker)
	case marker == xmlParameter && r.state == betweenParameters:
		r.sendLayout("")
		r.beginName(inParameterName, marker)
	case marker == xmlFunctionEnd && inCall && r.state != afterFunction:
		r.closeObject(marker)
	case marker == tokenizer.HermesEnd && inCall:
		if r.state != afterFunction {
			r.closeObject("")
		}
		r.sendLayout(marker)
		r.state = outsideXML
	case r.state == betweenParameters:
		r.write(marker)
	default:
		r.end()
		r.out.text(marker)
	}
}

func (r *xmlReader) beginName(state xmlState, marker string) {
	r.state, r.held = state, append(r.held, marker...)
	r.nameAt = len(r.held)
}

func (r *xmlReader) closeObject(marker string) {
	r.stray = r.stray || r.state == inParameterName
	r.sendLayout(marker)
	if r.members == 0 {
		r.out.arguments("{")
	}
	r.out.arguments("}")
	r.state = afterFunction
}

// sendLayout passes on what is held, and the marker after it, as a part of the call.
func (r *xmlReader) sendLayout(marker string) {
	held := drain(&r.held)
	r.out.source(held + marker)
	if r.stray {
		r.out.leftover(strings.Trim(held, pyjson.Space))
	}
	r.stray = false
}

func (r *xmlReader) write(text string) {
	for text != "" {
		naming := r.state == inFunctionName || r.state == inParameterName
		switch b := text[0]; {
		case r.state == outsideXML:
			r.out.text(text)
			return
		case r.state == inParameter:
			r.out.source(text)
			r.out.arguments(r.value.write(text))
			return
		case naming && b == '>':
			r.held, text = append(r.held, b), text[1:]
			r.endName(string(r.held[r.nameAt : len(r.held)-1]))
		case naming && b != '\n' && len(r.held)-r.nameAt < maxHead, !naming && isSpaceByte(b):
			r.held, text = append(r.held, b), text[1:]
		case r.state == betweenParameters, r.state == inParameterName:
			r.held, text = append(r.held, b), text[1:]
			r.state, r.stray = betweenParameters, true
		default:
			r.end()
		}
	}
}

func (r *xmlReader) endName(name string) {
	if r.state == inParameterName {
		r.out.source(drain(&r.held))
		r.out.arguments(memberStart(name, r.members))
		r.members++
		r.state, r.value = inParameter, r.parameters.newValue(name)
		return
	}
	// Without the marker of a call, only a declared name shows that this is one.
	tool := slices.IndexFunc(r.tools, func(t message.Tool) bool { return t.Name == name })
	if name == "" || tool < 0 && r.nameAt == len(xmlFunction) {
		r.end()
		return
	}
	if r.parameters = r.known[name]; r.parameters == nil {
		r.parameters = &xmlParameters{}
		if tool >= 0 {
			r.parameters = readXMLParameters(r.tools[tool])
			r.known[name] = r.parameters
		}
	}
	r.out.beginCall("", name)
	r.out.source(drain(&r.held))
	r.state, r.members = betweenParameters, 0
}

// position never reports a string, since values have no quotes.
func (r *xmlReader) position() (jsonScanner, bool) {
	return jsonScanner{}, r.state >= betweenParameters
}

func (r *xmlReader) end() {
	if r.state == inParameter {
		r.out.arguments(r.value.breakOff())
	}
	if r.state >= betweenParameters && r.state != afterFunction {
		r.out.brokenOff()
	}
	r.out.text(drain(&r.held))
	r.state, r.stray = outsideXML, false
}
