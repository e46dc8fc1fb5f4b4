package lookup

import (
	"container/list"
	"crypto/sha256"
)

// tenantTokens is the overhead charged for each cache key, so that many keys with short texts also stay within the
// limit.
const tenantTokens = 32

// A History keeps the latest outputs, in an index for each cache key, so that no request can learn of another tenant's.
type History struct {
	limit, size int
	tenants     map[[sha256.Size]byte]*list.Element
	recent      list.List // of *tenant, the most recently used first
}

type tenant struct {
	key [sha256.Size]byte
	Index
}

// NewHistory returns a history of at most limit tokens, for all keys together.
func NewHistory(limit int) *History {
	return &History{limit: limit, tenants: map[[sha256.Size]byte]*list.Element{}}
}

// Follow returns a cursor over a key's earlier outputs, or nil if there are none.
func (h *History) Follow(key string) *Cursor {
	e := h.tenants[sha256.Sum256([]byte(key))]
	if e == nil {
		return nil
	}
	return &Cursor{index: &e.Value.(*tenant).Index, place: nowhere, anchor: nowhere}
}

// Add stores an output. To make room, the least recently used tenants lose the older half of their text. A cursor on
// such a tenant then guesses wrongly once, and finds its place again.
func (h *History) Add(key string, output []int) {
	if len(output) <= gram {
		return
	}
	sum := sha256.Sum256([]byte(key))
	if h.tenants[sum] == nil {
		h.tenants[sum], h.size = h.recent.PushFront(&tenant{key: sum}), h.size+tenantTokens
	}
	h.recent.MoveToFront(h.tenants[sum])
	h.tenants[sum].Value.(*tenant).Add(output)
	for h.size += len(output) + 1; h.size > h.limit; {
		oldest := h.recent.Back().Value.(*tenant)
		kept := len(oldest.tokens) / 2
		if kept < tenantTokens {
			h.recent.Remove(h.recent.Back())
			delete(h.tenants, oldest.key)
			kept, h.size = 0, h.size-tenantTokens
		}
		h.size -= len(oldest.tokens) - kept
		oldest.keepLast(kept)
	}
}
