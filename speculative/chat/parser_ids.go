package chat

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
)

// callIDs gives each call of an answer an id that is new to the conversation.
type callIDs interface {
	assign(written, name string) string
}

func usedCallIDs(messages []Message) map[string]bool {
	used := map[string]bool{}
	for i := range messages {
		for _, call := range messages[i].ToolCalls {
			used[call.ID] = true
		}
	}
	return used
}

// hermesIDs count up from a hash of the prompt. So they repeat with the request, yet differ from
// those of turns that a client has cut from the history.
type hermesIDs struct {
	next  uint64
	taken map[string]bool
}

func newHermesIDs(prompt []int, messages []Message) *hermesIDs {
	hash := fnv.New64a()
	var buffer [binary.MaxVarintLen64]byte
	for _, id := range prompt {
		hash.Write(binary.AppendVarint(buffer[:0], int64(id)))
	}
	return &hermesIDs{next: hash.Sum64(), taken: usedCallIDs(messages)}
}

func (h *hermesIDs) assign(_, _ string) string {
	for {
		id := fmt.Sprintf("call_%016x", h.next)
		if h.next++; !h.taken[id] {
			return id
		}
	}
}
