package buffers

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// itemBytes is about what an item and its tenant cost beside the text.
const itemBytes = 512

// shares divides the limit. A tenant that holds more than one share is the first to lose items.
const shares = 4

// Recent holds the text of the latest answers, for clients that send back only an id. Its zero value
// is ready, and it is safe for concurrent use.
type Recent struct {
	bytes atomic.Int64 // changed under mu

	mu      sync.Mutex
	items   map[itemKey]*item
	order   list.List // of *item, the most recently used first
	tenants map[string]*tenant
	// large has the tenants that hold more than a share.
	large map[*tenant]bool
}

// An itemKey has the tenant's name, so that an id is of no use to anyone else.
type itemKey struct{ tenant, id string }

type item struct {
	key                itemKey
	text               string
	amongAll, amongOwn *list.Element
}

func (i *item) size() int64 { return int64(len(i.text) + itemBytes) }

type tenant struct {
	bytes int64
	order list.List // as in Recent
}

// Bytes returns how much is held.
func (r *Recent) Bytes() int64 { return r.bytes.Load() }

// Add stores a text under a new id, unless the text is larger than a share. To stay within the limit, it evicts
// the least recently used items. Tenants that hold more than a share lose theirs first, so one tenant cannot
// crowd out the others.
func (r *Recent) Add(owner, id, text string, limit int64) {
	added, share := &item{key: itemKey{owner, id}, text: text}, limit/shares
	if added.size() > share {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.items == nil {
		r.items, r.tenants, r.large = map[itemKey]*item{}, map[string]*tenant{}, map[*tenant]bool{}
	}
	if r.tenants[owner] == nil {
		r.tenants[owner] = new(tenant)
	}
	r.items[added.key], added.amongAll, added.amongOwn = added, r.order.PushFront(added), r.tenants[owner].order.PushFront(added)
	for r.count(owner, added.size(), share); r.Bytes() > limit; {
		oldest := r.leastNeeded()
		r.order.Remove(oldest.amongAll)
		r.tenants[oldest.key.tenant].order.Remove(oldest.amongOwn)
		delete(r.items, oldest.key)
		r.count(oldest.key.tenant, -oldest.size(), share)
	}
}

// leastNeeded returns the oldest item of the largest tenant, if that has more than a share, or else the oldest of all.
func (r *Recent) leastNeeded() *item {
	order, most := &r.order, int64(0)
	for t := range r.large {
		if t.bytes > most {
			order, most = &t.order, t.bytes
		}
	}
	return order.Back().Value.(*item)
}

func (r *Recent) count(owner string, change, share int64) {
	t := r.tenants[owner]
	r.bytes.Add(change)
	if t.bytes += change; t.bytes > share {
		r.large[t] = true
	} else {
		delete(r.large, t)
	}
	if t.bytes == 0 {
		delete(r.tenants, owner)
	}
}

// Find returns a text that this tenant was given, which counts as a use of it.
func (r *Recent) Find(owner, id string) (text string, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	used, found := r.items[itemKey{owner, id}]
	if !found {
		return "", false
	}
	r.order.MoveToFront(used.amongAll)
	r.tenants[owner].order.MoveToFront(used.amongOwn)
	return used.text, true
}
