package parser

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
)

// hashedIDsAfter returns the ids of a format in which the model never sees them.
func hashedIDsAfter(prompt []int, history []message.Message) callIDs {
	fresh := countIDs(prompt, usedCallIDs(history), func(n uint64) string { return fmt.Sprintf("call_%016x", n) })
	return func(_, _ string) string { return fresh() }
}

// countIDs returns ids that are not taken, and count up from a hash of the prompt. So they repeat
// with the request, yet differ from those of turns that a client has cut from the history.
func countIDs(prompt []int, taken map[string]bool, spell func(uint64) string) func() string {
	hash := fnv.New64a()
	var buffer [binary.MaxVarintLen64]byte
	for _, id := range prompt {
		hash.Write(binary.AppendVarint(buffer[:0], int64(id)))
	}
	next := hash.Sum64()
	return func() string {
		for {
			id := spell(next)
			if next++; !taken[id] {
				taken[id] = true
				return id
			}
		}
	}
}

// renameCalls returns a copy of messages in which each call, and its result, has the id that rename
// gives. That is told the call's index in its message.
func renameCalls(messages []message.Message, rename func(call message.ToolCall, index int) string) []message.Message {
	messages = slices.Clone(messages)
	// unanswered lists, by the id given, the ids of calls in the latest message that used it.
	// Some clients give every call the same id, or none.
	unanswered := map[string][]string{}
	for i := range messages {
		m := &messages[i]
		if waiting := unanswered[m.ToolCallID]; m.Role == "tool" && len(waiting) > 0 {
			if len(waiting) > 1 {
				unanswered[m.ToolCallID] = waiting[1:]
			}
			m.ToolCallID = waiting[0]
		}
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for _, call := range m.ToolCalls {
			delete(unanswered, call.ID)
		}
		for j, call := range m.ToolCalls {
			m.ToolCalls[j].ID = rename(call, j)
			unanswered[call.ID] = append(unanswered[call.ID], m.ToolCalls[j].ID)
		}
	}
	return messages
}
