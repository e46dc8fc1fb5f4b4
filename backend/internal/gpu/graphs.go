package gpu

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

const (
	// A graph's weight is its launches, and graphWeight for what a driver keeps for any: on HIP, a stream
	// or 128 KB. That allows about 100 whole passes of a large model, and at most 512 graphs.
	mostWeight, graphWeight = 1 << 17, 256
	mostSeen                = 1 << 16
	// A graph costs about as much to start as a few kernels.
	leastGraphLaunches = 4
	// After a failed capture, so many batches pass before the next. Each further failure doubles that.
	firstPause, longestPause = 16, 1 << 20
	// A graph that is dropped before its first replay shows that more batches repeat than fit. For each, so many pass.
	wastePause = 8
)

// graphs are found by the very bytes of their launches, so a replay is the same work by
// construction. What changes from step to step is in the parameter buffer, at the same addresses.
// A batch that comes a second time is captured once the card is idle. In the zero value they are off.
type graphs struct {
	// byBatch has one graph for a batch, or with all-gathers, one for each set of other ranks' batches.
	byBatch map[string][]*graph
	// wanted have no instance yet.
	wanted []*graph
	weight int

	seen map[uint64]bool
	seed maphash.Seed
	// clock counts batches. No capture is wanted before it reaches resume.
	clock, resume, pause int
	// proven is set once a capture has worked. Until then, a failure has graphs abandoned.
	proven, abandoned bool
}

type graph struct {
	batch string
	// capture tells the ranks of a stage which of their graphs belong together. It is 0 without all-gathers.
	capture          uint64
	instance         uintptr
	weight, lastUsed int
	replayed         bool
}

func newGraphs() graphs {
	return graphs{byBatch: make(map[string][]*graph), seen: make(map[uint64]bool), seed: maphash.MakeSeed()}
}

func (g *graphs) on() bool { return g.byBatch != nil && !g.abandoned }

// find returns the graphs of a batch that is about to start.
func (g *graphs) find(batch []byte) []*graph {
	if g.clock++; !g.on() {
		return nil
	}
	return g.byBatch[string(batch)]
}

// worthCapturing notes a batch, and reports whether it has come before, as a known one has, and is not wanted already.
func (g *graphs) worthCapturing(batch []byte, known bool) bool {
	if !g.on() || g.clock < g.resume {
		return false
	}
	return (known || g.hasSeen(batch)) && !slices.ContainsFunc(g.wanted, func(w *graph) bool { return w.batch == string(batch) })
}

func (g *graphs) hasSeen(batch []byte) bool {
	hash := maphash.Bytes(g.seed, batch)
	seen := g.seen[hash]
	if len(g.seen) == mostSeen {
		clear(g.seen)
	}
	g.seen[hash] = true
	return seen
}

func (g *graphs) want(q *queue, capture uint64) {
	g.wanted = append(g.wanted, &graph{batch: string(q.batch), capture: capture, weight: graphWeight + q.launches, lastUsed: g.clock})
}

func (g *graphs) keep(made *graph) {
	g.byBatch[made.batch] = append(g.byBatch[made.batch], made)
	g.weight += made.weight
}

// startBatch starts one without all-gathers.
func (b *Backend) startBatch() {
	q, g := &b.queue, &b.queue.graphs
	if q.launches >= leastGraphLaunches {
		if known := g.find(q.batch); known != nil {
			b.startGraph(g, known[0])
			return
		}
		if g.worthCapturing(q.batch, false) {
			g.want(q, 0)
		}
	}
	b.launchEach(q.batch)
}

func (b *Backend) startGraph(g *graphs, known *graph) {
	known.lastUsed, known.replayed = g.clock, true
	b.call(driver.LaunchGraph, known.instance, b.stream)
}

// A poll reports whether all who capture together say yes. It may fail the backend.
type poll func(yes bool) bool

func alone(yes bool) bool { return yes }

// renewGraphs captures what is wanted, and drops graphs if there are too many. The card must be idle.
func (b *Backend) renewGraphs(g *graphs, all poll) {
	for _, w := range g.wanted {
		if b.failure != nil {
			break
		}
		if setback := b.capture(w, all); setback != nil && b.failure == nil {
			b.holdBack(g, setback)
		}
		if w.instance == 0 { // on all ranks
			break
		}
		g.proven, g.pause = true, 0
		g.keep(w)
	}
	g.wanted = nil
	b.failure = cmp.Or(b.failure, b.destroy(g.evict(mostWeight)))
}

// holdBack follows a failed capture. Its likeliest cause is a lack of memory, which older graphs take.
func (b *Backend) holdBack(g *graphs, cause error) {
	if !g.proven {
		b.abandonGraphs(cause)
		return
	}
	b.logger.Warn("a graph could not be made, so its kernels are launched one by one for a while", "cause", cause, "card", b.card.Name)
	g.pause = min(max(2*g.pause, firstPause), longestPause)
	g.resume = g.clock + g.pause
	b.failure = b.destroy(g.evict(mostWeight / 8))
}

func (b *Backend) abandonGraphs(cause error) {
	b.queue.graphs.abandoned = true
	b.logger.Warn("graphs do not work with this driver, so kernels are launched one by one; please report this", "cause", cause, "card", b.card.Name)
}

// capture gives a graph its instance, for all who capture it together or for none. A setback leaves the
// backend sound, since nothing has run, and a fault of the card will show again.
func (b *Backend) capture(w *graph, all poll) (setback error) {
	var captured, instance uintptr
	setback = b.driver.Call(driver.BeginCapture, b.stream, driver.CaptureThisThread)
	began := setback == nil
	together := all(began)
	if together {
		if b.launchEach([]byte(w.batch)); w.capture == 0 {
			setback, b.failure = b.failure, nil
		} else if b.failure != nil { // NCCL is in an unknown state, and other ranks may wait inside it
			b.failure = fmt.Errorf("capturing all-gathers, which the option NoGraphs avoids: %w", b.failure)
		}
	}
	if began {
		setback = cmp.Or(setback, b.driver.Call(driver.EndCapture, b.stream, uintptr(unsafe.Pointer(&captured))))
	}
	if captured != 0 {
		if together && cmp.Or(setback, b.failure) == nil {
			setback = b.driver.Call(driver.Instantiate, uintptr(unsafe.Pointer(&instance)), captured, 0)
		}
		setback = cmp.Or(setback, b.driver.Call(driver.DestroyGraph, captured))
	}
	if together && all(setback == nil) {
		w.instance = instance
	} else if instance != 0 {
		setback = cmp.Or(setback, b.driver.Call(driver.DestroyInstance, instance))
	}
	return setback
}

// evict, if the graphs weigh more than the limit, keeps the latest up to half of it and returns the rest.
func (g *graphs) evict(limit int) (evicted []driverObject) {
	if g.weight <= limit {
		return nil
	}
	var all []*graph
	for _, known := range g.byBatch {
		all = append(all, known...)
	}
	slices.SortFunc(all, func(a, b *graph) int { return b.lastUsed - a.lastUsed })
	clear(g.byBatch)
	g.weight = 0
	for _, known := range all {
		if evicted == nil && g.weight+known.weight <= limit/2 {
			g.keep(known)
		} else {
			evicted = append(evicted, driverObject{driver.DestroyInstance, known.instance})
			if !known.replayed {
				g.resume = max(g.resume, g.clock) + wastePause
			}
		}
	}
	return evicted
}
