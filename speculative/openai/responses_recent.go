package openai

import (
	"container/list"
	"sync"

	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// recentItemBytes is about what an item costs beside its text.
const recentItemBytes = 384

// recentItems holds the text of the latest messages and reasoning, within a limit on bytes. The
// AI SDK sends those back only as references to their ids, unless it is told that nothing is stored.
// It is safe for concurrent use.
type recentItems struct {
	limit int64

	mu    sync.Mutex
	bytes int64
	byKey map[itemKey]*list.Element
	order list.List // of recentItem, the most recently used first
}

// An itemKey has the tenant's cache key, so that an id is of no use to anyone else.
type itemKey struct{ tenant, id string }

type recentItem struct {
	key  itemKey
	kind serving.BlockKind
	text string
}

func (i recentItem) size() int64 { return int64(len(i.text) + recentItemBytes) }

// add makes room by forgetting the items that have gone unused for longest.
func (r *recentItems) add(item recentItem) {
	if item.size() > r.limit {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.bytes += item.size(); r.bytes > r.limit; {
		oldest := r.order.Remove(r.order.Back()).(recentItem)
		delete(r.byKey, oldest.key)
		r.bytes -= oldest.size()
	}
	if r.byKey == nil {
		r.byKey = map[itemKey]*list.Element{}
	}
	r.byKey[item.key] = r.order.PushFront(item)
}

func (r *recentItems) find(key itemKey) (item recentItem, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	element, found := r.byKey[key]
	if !found {
		return item, false
	}
	r.order.MoveToFront(element)
	return element.Value.(recentItem), true
}
