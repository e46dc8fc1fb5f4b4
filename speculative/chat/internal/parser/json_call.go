package parser

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// jsonCall reads a call that is one JSON object, as it arrives. The call begins once its name is known, so
// arguments that come first wait for it. Without a name, all of it is text.
//
// The arguments may be under the key "parameters", and may be JSON within a string. Other members, and text after
// the object, become content.
type jsonCall struct {
	out sink
	// layout, unless it is nil, matches a member that carries no information, and is dropped.
	layout *regexp.Regexp
	// body is all that was written, from the marker on.
	body    []byte
	scanner jsonScanner
	state   objectState
	// member and value are where the current member and its value begin in body.
	member, value int
	key, name     string

	begun, foundArguments bool
	unsent, otherMembers  []byte
}

type objectState int

const (
	beforeObject objectState = iota
	beforeKey
	inKey
	beforeColon
	beforeValue
	inValue
	afterObject
	broken // body is not a call's JSON from member on
)

// failed reports whether this can no longer become a call.
func (c *jsonCall) failed() bool { return !c.begun && c.state >= afterObject }

// position is that of a [callReader]. c may be nil.
func (c *jsonCall) position() (jsonScanner, bool) {
	if c == nil {
		return jsonScanner{}, false
	}
	return c.scanner, c.begun
}

func (c *jsonCall) write(text string) {
	for text != "" {
		text = c.writeObject(text)
	}
}

// writeObject stops where the object ends or breaks.
func (c *jsonCall) writeObject(text string) (rest string) {
	for within := c.state < afterObject; text != "" && within == (c.state < afterObject); text = text[1:] {
		c.body = append(c.body, text[0])
		c.step(text[0], len(c.body)-1)
	}
	c.send()
	return text
}

func (c *jsonCall) writeSpecial(text string) {
	c.scanner.skipToken()
	if c.inArguments() {
		c.unsent = append(c.unsent, text...)
		c.send()
	}
}

// send passes on the arguments so far, unless they are in a string, which is decoded at its end.
func (c *jsonCall) send() {
	if c.begun && (!c.inArguments() || c.body[c.value] != '"') {
		c.out.arguments(drain(&c.unsent))
	}
}

func (c *jsonCall) inArguments() bool {
	return c.state == inValue && !c.foundArguments && (c.key == "arguments" || c.key == "parameters")
}

func (c *jsonCall) atName() bool { return c.key == "name" && c.name == "" }

func (c *jsonCall) step(b byte, at int) {
	if c.state == beforeValue && !isSpaceByte(b) {
		c.state, c.value = inValue, at
	}
	if c.state == inValue && c.scanner.atTop() && (b == ',' || b == '}') { // ends a number or a word
		c.endValue(at)
	}
	if c.inArguments() {
		c.unsent = append(c.unsent, b)
	}
	closed := c.scanner.step(b)
	switch {
	case c.state == inKey && c.scanner.lineBroken, c.state == inValue && c.atName() && !closed && !c.inSoundString():
		c.state = broken
	case c.state == inKey && closed:
		c.key, c.state = unquote(string(c.body[c.member:])), beforeColon
	case c.state == inValue && closed:
		c.endValue(at + 1)
	case c.state == inKey, c.state >= inValue, isSpaceByte(b):
	default:
		c.punctuation(b, at)
	}
}

func (c *jsonCall) inSoundString() bool { return c.scanner.inString && !c.scanner.lineBroken }

// punctuation takes a byte between the keys and values.
func (c *jsonCall) punctuation(b byte, at int) {
	switch {
	case c.state == beforeObject && b == '{', c.state == beforeKey && b == ',':
		c.state, c.member = beforeKey, at+1
		c.scanner.depth = 0 // the scanner is to find the end of each value
	case c.state == beforeKey && b == '}':
		c.state, c.member = afterObject, at+1
	case c.state == beforeKey && b == '"':
		c.state, c.member = inKey, at
	case c.state == beforeColon && b == ':':
		c.state = beforeValue
	default:
		c.state = broken
	}
	c.begin()
}

// begin starts the call once valid JSON follows the name, which shows that the name was quoted properly.
func (c *jsonCall) begin() {
	if !c.begun && c.name != "" && c.state != broken {
		c.begun = true
		c.out.beginCall("", c.name)
	}
}

func (c *jsonCall) endValue(end int) {
	value, next := c.body[c.value:end], beforeKey
	switch {
	case c.inArguments():
		if c.body[c.value] == '"' {
			c.unsent = []byte(unquote(string(c.unsent)))
		}
		c.foundArguments = true
	case c.layout != nil && c.layout.Match(c.body[c.member:end]):
	case !c.atName():
		c.otherMembers = append(append(c.otherMembers, c.body[c.member:end]...), ' ')
	case json.Unmarshal(value, &c.name) != nil || c.name == "":
		next = broken
	}
	c.state, c.member = next, end
}

// end finishes the call. marker is its end marker, or empty if that is missing.
func (c *jsonCall) end(marker string) {
	incomplete := c.state == inValue
	if incomplete {
		c.endValue(len(c.body))
	}
	if c.begin(); !c.begun {
		c.out.text(string(c.body) + marker)
		return
	}
	c.send()
	object, rest := string(c.body[:c.member]), string(c.body[c.member:])
	if c.state == afterObject && !c.foundArguments && len(c.otherMembers) == 0 {
		c.out.arguments("{}")
	}
	if marker == "" { // nothing shows that the rest was meant for the call
		c.out.source(object)
		c.out.leftover(strings.Trim(string(c.otherMembers), pyjson.Space))
		c.out.text(rest)
		if incomplete {
			c.out.brokenOff()
		}
		return
	}
	c.out.source(object + rest + marker)
	c.out.leftover(strings.Trim(string(c.otherMembers)+rest, pyjson.Space))
}

// unquote returns the text of a JSON string. Anything else comes back as it is.
func unquote(value string) string {
	var text string
	if json.Unmarshal([]byte(value), &text) != nil {
		return value
	}
	return text
}
