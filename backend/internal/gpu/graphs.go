package gpu

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

const (
	// A pass of a large model is about 20 graphs, for each number of tokens and range of contexts.
	mostGraphs, mostSeen = 1024, 1 << 16
	// Exchanges cut it into about 125, each an eighth as long.
	mostShortGraphs = 8 * mostGraphs
	// A graph costs about as much to start as a few kernels.
	leastGraphLaunches = 4
)

// graphs are found by the very bytes of their launches, so a replay is the same work by
// construction. What changes from step to step is in the parameter buffer, at the same addresses.
// In the zero value they are off.
type graphs struct {
	byBatch map[string]*graph
	seen    map[uint64]bool
	seed    maphash.Seed
	clock   int
	limit   int
	// abandoned is set once graphs have failed.
	abandoned bool
}

type graph struct {
	instance uintptr
	lastUsed int
}

func newGraphs() graphs {
	return graphs{byBatch: make(map[string]*graph), seen: make(map[uint64]bool), seed: maphash.MakeSeed(), limit: mostGraphs}
}

// graphForBatch returns 0 for a batch that has not come before.
func (b *Backend) graphForBatch() uintptr {
	q, g := &b.queue, &b.queue.graphs
	if g.byBatch == nil || g.abandoned || b.failure != nil || q.launches < leastGraphLaunches {
		return 0
	}
	g.clock++
	if known := g.byBatch[string(q.batch)]; known != nil {
		known.lastUsed = g.clock
		return known.instance
	}
	if hash := maphash.Bytes(g.seed, q.batch); !g.seen[hash] {
		if len(g.seen) == mostSeen {
			clear(g.seen)
		}
		g.seen[hash] = true
		return 0
	}
	instance := b.capture()
	if instance != 0 {
		g.byBatch[string(q.batch)] = &graph{instance, g.clock}
	}
	if b.failure != nil { // nothing has run, and a fault of the card will show again
		b.abandonGraphs(b.failure)
		b.failure = nil
		return 0
	}
	return instance
}

func (b *Backend) abandonGraphs(cause error) {
	b.queue.graphs.abandoned = true
	b.logger.Warn("graphs do not work with this driver, so kernels are launched one by one; please report this", "cause", cause, "card", b.card.Name)
}

func (b *Backend) capture() (instance uintptr) {
	if b.call(driver.BeginCapture, b.stream, driver.CaptureThisThread); b.failure != nil {
		return 0
	}
	b.launchBatch()
	var captured uintptr
	b.failure = cmp.Or(b.failure, b.driver.Call(driver.EndCapture, b.stream, uintptr(unsafe.Pointer(&captured))))
	if captured != 0 {
		b.call(driver.Instantiate, uintptr(unsafe.Pointer(&instance)), captured, 0)
		b.failure = cmp.Or(b.failure, b.driver.Call(driver.DestroyGraph, captured))
	}
	return instance
}

// evict, if there are more graphs than the limit, keeps half that many and returns the rest.
func (g *graphs) evict(limit int) (evicted []driverObject) {
	if len(g.byBatch) <= limit {
		return nil
	}
	newestFirst := func(a, b string) int { return g.byBatch[b].lastUsed - g.byBatch[a].lastUsed }
	for _, batch := range slices.SortedFunc(maps.Keys(g.byBatch), newestFirst)[limit/2:] {
		evicted = append(evicted, driverObject{driver.DestroyInstance, g.byBatch[batch].instance})
		delete(g.byBatch, batch)
	}
	return evicted
}
