package parser_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
)

// Text that is read again is held or copied again, so allocation stands for time as well.
func TestParsingIsLinearInTheReply(t *testing.T) {
	const kimiString, hermesString = `⌈f:0¦{"a": "`, `«{"name": "f", "arguments": {"a": "`
	for family, replies := range map[string][][2]string{
		"kimi": {
			{kimiString, "⟩"}, {kimiString, "¦"}, {"⟩" + kimiString, "}⌉"}, {kimiString, `⌉⌈f:0¦\"`},
			{"", "⟦⌈"}, {"⟦", " "}, {"", "⌈f:0¦{}⌉"}, {"", "⌈f:0¦{}⌉a"}, {"⌈f:0¦{}⌉", "a "}, {"⟩", kimiString},
		},
		"hermes": {
			{"⟨" + hermesString, "⟩"}, {hermesString, "}»"}, {"⟨" + hermesString, `»«{\"`}, {"⟨", "«"}, {"«", " "},
			{"⟨", `«{"name": "f"}»`}, {"", `«{"`}, {`«{"name": "f"`, `, "a": 1`},
		},
	} {
		for _, f := range loadFormats(t, family, chattest.WithTools) {
			for _, reply := range replies {
				f.checkLinear(t, reply[0], reply[1], 400)
			}
		}
	}
}

// checkLinear compares a reply that has n of a unit with one that has five times as many.
func (f format) checkLinear(t *testing.T, start, unit string, n int) {
	cost := func(n int) int {
		parser, ids := f.tokenize(chattest.Expand(start+strings.Repeat(unit, n)), func(at int) bool { return at%4 == 0 })
		return chattest.Allocated(func() {
			for _, id := range ids {
				parser.Next(id)
			}
			parser.Flush(false)
		})
	}
	// The constant allows for the buffers that package regexp makes now and then.
	assert.Less(t, cost(5*n), 10*cost(n)+1<<20, "%q, then %q, spelled %t", start, unit, f.spelled)
}
