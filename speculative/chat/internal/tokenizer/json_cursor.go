package tokenizer

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// jsonCursor walks a JSON text once. It exists because encoding/json needs several passes and
// reflection for the vocabulary and merges, which would be most of the time to open a model.
//
// The first error sticks and ends every loop; check err when done.
type jsonCursor struct {
	text string
	pos  int
	err  error
}

func (c *jsonCursor) fail(expected string) {
	switch {
	case c.err != nil:
	case c.pos >= len(c.text):
		c.err = fmt.Errorf("the JSON is cut short at byte %d", len(c.text))
	default:
		c.err = fmt.Errorf("there is invalid JSON at byte %d (expected %s)", c.pos, expected)
	}
}

// peek skips white space and returns the next byte, or 0 at the end or after an error.
func (c *jsonCursor) peek() byte {
	if c.err != nil {
		return 0
	}
	for ; c.pos < len(c.text); c.pos++ {
		if b := c.text[c.pos]; b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			return b
		}
	}
	return 0
}

func (c *jsonCursor) accept(b byte) bool {
	found := c.peek() == b
	if found {
		c.pos++
	}
	return found
}

func (c *jsonCursor) expect(b byte) {
	if !c.accept(b) {
		c.fail(strconv.QuoteRune(rune(b)))
	}
}

func (c *jsonCursor) expectEnd() {
	if c.peek(); c.pos < len(c.text) {
		c.fail("the end of the file")
	}
}

// list calls element, which must consume one element, for each between two brackets.
func (c *jsonCursor) list(opening, closing byte, element func()) {
	c.expect(opening)
	if c.err != nil || c.accept(closing) {
		return
	}
	for element(); c.accept(','); {
		element()
	}
	c.expect(closing)
}

// object calls member, which must consume the value, for each key.
func (c *jsonCursor) object(member func(key string)) {
	c.list('{', '}', func() {
		key := c.string()
		if c.expect(':'); c.err == nil {
			member(key)
		}
	})
}

// string returns the next string, which may share the text's memory.
func (c *jsonCursor) string() string {
	if c.expect('"'); c.err != nil {
		return ""
	}
	start, escaped := c.pos, false
	for ; c.pos < len(c.text) && c.text[c.pos] != '"'; c.pos++ {
		if c.text[c.pos] == '\\' {
			escaped = true
			c.pos++
		}
	}
	if c.expect('"'); c.err != nil {
		return ""
	}
	if !escaped {
		return c.text[start : c.pos-1]
	}
	var unescaped string
	if json.Unmarshal([]byte(c.text[start-1:c.pos]), &unescaped) != nil {
		c.pos = start
		c.fail("a string with valid escapes")
	}
	return unescaped
}

func (c *jsonCursor) natural() int {
	c.peek()
	start := c.pos
	for c.pos < len(c.text) && strings.IndexByte("0123456789.eE+-", c.text[c.pos]) >= 0 {
		c.pos++
	}
	n, ok := pyjson.ParseWhole(c.text[min(start, len(c.text)):min(c.pos, len(c.text))])
	if !ok || n < 0 {
		c.fail("a token id")
	}
	return int(n)
}

// raw returns the next value undecoded.
func (c *jsonCursor) raw() json.RawMessage {
	if c.peek() == 0 {
		c.fail("a value")
		return nil
	}
	var value json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(c.text[c.pos:]))
	if err := decoder.Decode(&value); err != nil {
		c.err = fmt.Errorf("the JSON is cut short or invalid after byte %d (%w)", c.pos, err)
	}
	c.pos += int(decoder.InputOffset())
	return value
}
