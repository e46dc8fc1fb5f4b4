package chat

import (
	"encoding/json"
	"strings"
)

// hermesCall reads the JSON object of one call as it arrives. The call begins once its name is
// known, so arguments that come first wait for it. Whatever is neither name nor arguments becomes
// content, as does the whole text if it has no name.
type hermesCall struct {
	out   *answer
	newID func() string

	body  []byte
	state objectState
	// member and value are where the current member and its value begin in body.
	member, value int
	key           string
	scanner       valueScanner

	named, foundArguments bool
	// streaming is true within arguments that go out as they come. Those in a string do not.
	streaming bool
	unsent    []byte
	leftover  []byte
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
	broken // body is not JSON from member on
)

func (c *hermesCall) write(text string) {
	for i := range len(text) {
		c.body = append(c.body, text[i])
		c.step(text[i], len(c.body)-1)
	}
	c.send()
}

func (c *hermesCall) send() {
	if c.named {
		c.out.addArguments(string(c.unsent))
		c.unsent = c.unsent[:0]
	}
}

// quoting is true within a JSON string. A raw line break means that its closing quote is missing.
func (c *hermesCall) quoting() bool { return c.scanner.inString && !c.scanner.lineBroken }

func (c *hermesCall) step(b byte, at int) {
	switch {
	case c.state == inKey:
		if c.scanner.step(b) {
			c.key, c.state = unquote(c.body[c.member:]), beforeColon
		}
	case c.state == inValue:
		c.stepValue(b, at)
	case c.state >= afterObject, strings.IndexByte(jsonSpace, b) >= 0:
	case c.state == beforeObject && b == '{', c.state == beforeKey && b == ',':
		c.state, c.member = beforeKey, at+1
	case c.state == beforeKey && b == '}':
		c.state, c.member = afterObject, at+1
	case c.state == beforeKey && b == '"':
		c.state, c.member, c.scanner = inKey, at, valueScanner{inString: true}
	case c.state == beforeColon && b == ':':
		c.state = beforeValue
	case c.state == beforeValue:
		c.state, c.value, c.scanner = inValue, at, valueScanner{}
		c.streaming = c.atArguments() && b != '"'
		c.stepValue(b, at)
	default:
		c.state = broken
	}
}

func (c *hermesCall) atArguments() bool {
	return !c.foundArguments && (c.key == "arguments" || c.key == "parameters")
}

func (c *hermesCall) stepValue(b byte, at int) {
	if c.scanner.atTop() && (b == ',' || b == '}') { // ends a number or a word
		c.endValue(at)
		c.step(b, at)
		return
	}
	if c.streaming {
		c.unsent = append(c.unsent, b)
	}
	if c.scanner.step(b) {
		c.endValue(at + 1)
	}
}

func (c *hermesCall) endValue(end int) {
	switch value := c.body[c.value:end]; {
	case c.atArguments():
		if !c.streaming {
			c.unsent = append(c.unsent, unquote(value)...)
		}
		c.foundArguments, c.streaming = true, false
	case c.key == "name" && !c.named && len(value) > len(`""`) && value[0] == '"' && json.Valid(value):
		c.named = true
		c.out.beginCall(c.newID(), unquote(value))
	default:
		c.leftover = append(append(c.leftover, c.body[c.member:end]...), ' ')
	}
	c.state, c.member = beforeKey, end
}

func (c *hermesCall) end() {
	if c.state == inValue {
		c.endValue(len(c.body))
	}
	if !c.named {
		c.out.surface(string(c.body))
		return
	}
	c.send()
	leftover := strings.Trim(string(c.leftover)+string(c.body[c.member:]), jsonSpace)
	if c.state == afterObject && leftover == "" {
		c.out.completeCall()
	}
	c.out.surface(leftover)
}

// unquote returns the text of a JSON string. Anything else comes back as it is.
func unquote(value []byte) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// valueScanner finds the end of a JSON string, array or object, without checking what is inside.
type valueScanner struct {
	depth                         int
	inString, escaped, lineBroken bool
}

func (s *valueScanner) atTop() bool { return s.depth == 0 && !s.inString }

// step reports whether b is the value's last byte.
func (s *valueScanner) step(b byte) bool {
	switch {
	case s.escaped:
		s.escaped = false
	case b == '"':
		s.inString, s.lineBroken = !s.inString, false
		return s.atTop()
	case s.inString:
		s.escaped, s.lineBroken = b == '\\', s.lineBroken || b == '\n'
	case b == '{' || b == '[':
		s.depth++
	case (b == '}' || b == ']') && s.depth > 0:
		s.depth--
		return s.depth == 0
	}
	return false
}
