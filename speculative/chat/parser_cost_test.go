package chat_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/speculative/chat"
)

func bytesAllocated(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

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
		for _, f := range loadFormats(t, family, withTools) {
			for _, reply := range replies {
				cost := func(n int) uint64 {
					r, ids := f.tokenize(reply[0]+strings.Repeat(reply[1], n), func(at int) bool { return at%4 == 0 })
					return bytesAllocated(func() {
						parser := r.template.NewParser(r.prompt, r.messages, r.opts)
						for _, id := range ids {
							parser.Next(id)
						}
						parser.Flush()
					})
				}
				// The constant allows for the buffers that package regexp makes now and then.
				assert.Less(t, cost(2000), 10*cost(400)+1<<20, "%q, spelled %t", reply, f.spelled)
			}
		}
	}
}

func TestNewParserDoesNotCopyTheConversation(t *testing.T) {
	for family := range parseCases {
		f := loadFormats(t, family, withTools)[0]
		prompt := append(make([]int, 100_000), f.prompt...)
		messages := slices.Repeat(exchange(list("a")), 10_000)
		var parser *chat.Parser
		assert.Less(t, bytesAllocated(func() { parser = f.template.NewParser(prompt, messages, f.opts) }), uint64(16<<10), family)
		assert.Zero(t, parser.Flush())
	}
}
