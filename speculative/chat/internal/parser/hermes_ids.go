package parser

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
)

// hermesIDs count up from a hash of the prompt. So they repeat with the request, yet differ from
// those of turns that a client has cut from the history.
type hermesIDs struct {
	next  uint64
	taken map[string]bool
}

func newHermesIDs(request Request) callIDs {
	hash := fnv.New64a()
	var buffer [binary.MaxVarintLen64]byte
	for _, id := range request.Prompt {
		hash.Write(binary.AppendVarint(buffer[:0], int64(id)))
	}
	return &hermesIDs{next: hash.Sum64(), taken: usedCallIDs(request.PastCalls)}
}

func (h *hermesIDs) assign(_, _ string) string {
	for {
		id := fmt.Sprintf("call_%016x", h.next)
		if h.next++; !h.taken[id] {
			return id
		}
	}
}
