package gpu

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/internal/positions"
)

// A planRequest says which tables an operation needs of a plan. Each field may be zero.
type planRequest struct {
	cache  *cache
	rotary *rotary
	blocking
}

// A planUse is all that an operation's launches and its checks of shapes know of a plan. So if
// another plan gives an equal one for the same request, the same launches serve it.
type planUse struct {
	count int // of new tokens
	// These are for a cache.
	tokens   kernels.Ptr[kernels.Token]
	branches kernels.Ptr[int32]
	pages    kernels.Ptr[uint64]
	// This is for a rotary table.
	turns kernels.Ptr[float32]
	// These are for a blocking.
	tasks    kernels.Ptr[kernels.AttendTask]
	foldings kernels.Ptr[kernels.Folding]
	attentionGrid
}

// usePlan claims the plan's pages, and sends those of its tables that have not gone since the last wait. It may have to
// wait for room, so it must be the last send before the launches. After a fault, it returns the zero value.
func (b *Backend) usePlan(p *plan, r planRequest) planUse {
	return throughPlan(b, p, r, (*Backend).sendPlan)
}

func (b *Backend) sendPlan(p *plan, r planRequest) planUse {
	var (
		pages *pageTable
		turns *sharedParam[positions.Turn]
		work  *schedule
		room  int
	)
	if r.cache != nil {
		if pages = p.addresses.find(r.cache); pages == nil {
			if pages = b.newPageTable(r.cache, p.pages); !b.ok() {
				return planUse{}
			}
			p.addresses.keep(r.cache, pages)
		}
		room += p.tokens.paddedSize() + p.branches.paddedSize() + pages.room
	}
	if r.rotary != nil {
		if turns = p.turns.find(r.rotary); turns == nil {
			turns = p.turns.keep(r.rotary, newTurns(r.rotary, p.tokens.values))
		}
		room += turns.paddedSize()
	}
	if r.blocking != (blocking{}) {
		if work = p.schedules.find(r.blocking); work == nil {
			work = p.schedules.keep(r.blocking, newSchedule(p, r.blocking))
		}
		room += work.tasks.paddedSize() + work.foldings.paddedSize()
	}
	if !b.makeRoom(room) {
		return planUse{}
	}
	use := planUse{count: p.count()}
	if pages != nil {
		use.tokens, use.branches, use.pages = p.tokens.sent(b), p.branches.sent(b), pages.sent(b)
	}
	if turns != nil {
		use.turns = kernels.Ptr[float32](turns.sent(b))
	}
	if work != nil {
		use.tasks, use.foldings, use.attentionGrid = work.tasks.sent(b), work.foldings.sent(b), work.attentionGrid
	}
	return use
}

// A memo is a map for a key or two.
type memo[K comparable, V any] []memoEntry[K, V]

type memoEntry[K, V any] struct {
	key   K
	value *V
}

func (m memo[K, V]) find(key K) *V {
	for i := range m {
		if m[i].key == key {
			return m[i].value
		}
	}
	return nil
}

func (m *memo[K, V]) keep(key K, value *V) *V {
	*m = append(*m, memoEntry[K, V]{key, value})
	return value
}

// A pageTable takes room for its class of contexts in the parameter buffer, so that what follows it stays in place.
type pageTable struct {
	addresses sharedParam[uint64]
	room      int
}

// newPageTable claims the pages, or records a fault.
func (b *Backend) newPageTable(c *cache, pages []int) *pageTable {
	t := &pageTable{addresses: sharedParam[uint64]{values: make([]uint64, len(pages))}}
	for i, page := range pages {
		if t.addresses.values[i] = c.pages.of(page); t.addresses.values[i] == 0 {
			t.addresses.values[i] = b.pageAddress(c, page)
		}
	}
	// A round's tables must fit the buffer together, so the largest grow by smaller steps.
	const addressBytes, tablesInBuffer = 8, 16
	class := contextClass(max(len(pages)*backend.PageSize, shortContext+1))
	t.room = max(t.addresses.paddedSize(), min(class/backend.PageSize*addressBytes, b.params.incoming.size/tablesInBuffer))
	return t
}

func (t *pageTable) sent(b *Backend) kernels.Ptr[uint64] {
	before := b.params.used
	address := t.addresses.sent(b)
	if b.params.used > before {
		b.params.used = before + t.room
	}
	return address
}

func newTurns(r *rotary, tokens []kernels.Token) *sharedParam[positions.Turn] {
	turns := make([]positions.Turn, 0, len(tokens)*len(r.Frequencies))
	for _, t := range tokens {
		turns = positions.AppendTurns(turns, r.RotaryTable, int(t.Seen)-1)
	}
	return &sharedParam[positions.Turn]{values: turns}
}
