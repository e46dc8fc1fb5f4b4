package cpu

import (
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/internal/guard"
)

// A pass is hundreds of operations, some shorter than waking a thread takes, so
// workers spin between them. They spin briefly and yield often, because the
// program that embeds this one needs the processors too.
const (
	spinLimit     = 50 * time.Microsecond
	yieldInterval = time.Millisecond
)

// A pool shares out chunks of work. The caller is worker 0. It takes chunks like
// the others, so it never waits for a worker that has not started.
type pool struct {
	workers []*worker
	current atomic.Pointer[job]
	alone   job // serves every job that the caller does not share
	running sync.WaitGroup
}

// A worker is one thread's kernels and scratch memory.
type worker struct {
	*kernelSet
	scratch
	index     int
	parked    atomic.Bool
	wake      chan struct{}
	lastYield clock.Instant
	lastLook  time.Duration // at the clock, since lastYield
}

type job struct {
	work    func(w *worker, chunk int)
	shares  []share // one for each worker
	pending atomic.Int64
	fault   atomic.Pointer[error]
}

// stop is the job that ends the workers.
var stop = new(job)

// A share is a run of chunks, packed as first<<32 | end. Its owner takes from the front, and one who
// has run out takes over the back half. That keeps the reads of both sequential.
type share struct {
	span atomic.Uint64
	_    [56]byte // a cache line to itself
}

func (s *share) set(first, end int) { s.span.Store(uint64(first)<<32 | uint64(end)) }

func (s *share) take() (chunk int, ok bool) {
	for {
		span := s.span.Load()
		if first, end := int(span>>32), int(uint32(span)); first >= end || s.span.CompareAndSwap(span, span+1<<32) {
			return first, first < end
		}
	}
}

// steal refills an empty share, and reports whether the victim had anything left.
func (s *share) steal(victim *share) bool {
	for {
		span := victim.span.Load()
		first, end := int(span>>32), int(uint32(span))
		if first >= end {
			return false
		}
		if middle := (first + end) / 2; victim.span.CompareAndSwap(span, span-uint64(end-middle)) {
			s.set(middle, end)
			return true
		}
	}
}

func newPool(threads int, kernels *kernelSet) *pool {
	p := &pool{alone: job{shares: make([]share, 1)}}
	for i := range threads {
		p.workers = append(p.workers, &worker{kernelSet: kernels, index: i, wake: make(chan struct{}, 1)})
	}
	for _, w := range p.workers[1:] {
		p.running.Go(func() { p.serve(w) })
	}
	return p
}

func (p *pool) close() {
	p.publish(stop, len(p.workers))
	p.running.Wait()
}

func (p *pool) serve(w *worker) {
	for done := (*job)(nil); ; {
		w.await(func() bool { return p.current.Load() != done })
		if done = p.current.Load(); done == stop {
			return
		}
		if finished := done.help(w); finished {
			p.workers[0].unpark()
		}
	}
}

// run returns when every chunk is done. A panic or memory fault in one becomes the error.
func (p *pool) run(chunks int, work func(w *worker, chunk int)) error {
	threads, j := min(len(p.workers), chunks), &p.alone
	if threads > 1 { // a late worker may still hold the last job
		j = &job{shares: make([]share, threads)}
	}
	j.work = work
	j.pending.Store(int64(chunks))
	for i := range threads {
		j.shares[i].set(i*chunks/threads, (i+1)*chunks/threads)
	}
	if threads > 1 {
		p.publish(j, threads)
	}
	if caller := p.workers[0]; !j.help(caller) {
		caller.await(func() bool { return j.pending.Load() == 0 })
	}
	if j.fault.Load() != nil {
		return *j.fault.Swap(nil)
	}
	return nil
}

func (p *pool) publish(j *job, threads int) {
	p.current.Store(j)
	for _, w := range p.workers[1:threads] {
		w.unpark()
	}
}

// help runs chunks until none is left, and reports whether that finished the job.
func (j *job) help(w *worker) (finished bool) {
	if w.index >= len(j.shares) {
		return false
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	own, done, nextLook := &j.shares[w.index], 0, 1
	for victim := 1; ; {
		if chunk, ok := own.take(); ok {
			j.runChunk(w, chunk)
			if done++; done == nextLook {
				nextLook += w.yieldIfDue()
			}
		} else if victim == len(j.shares) {
			break
		} else if !own.steal(&j.shares[(w.index+victim)%len(j.shares)]) {
			victim++
		}
	}
	return done > 0 && j.pending.Add(int64(-done)) == 0
}

func (j *job) runChunk(w *worker, chunk int) {
	defer func() {
		if cause := recover(); cause != nil {
			err := guard.ErrorOf(cause)
			j.fault.CompareAndSwap(nil, &err)
		}
	}()
	if j.fault.Load() == nil {
		j.work(w, chunk)
	}
}

// yieldIfDue lets the goroutines and timers that wait for this processor run. It returns
// the chunks to run before the next call: reading the clock takes 2% of a short one.
func (w *worker) yieldIfDue() (chunks int) {
	const shortInterval, shortChunks = yieldInterval / 16, 8
	previous := w.lastLook
	if w.lastLook = clock.Since(w.lastYield); w.lastLook > yieldInterval {
		runtime.Gosched()
		w.lastYield, w.lastLook = clock.Now(), 0
	} else if w.lastLook-previous < shortInterval {
		return shortChunks
	}
	return 1
}

// await spins, and then sleeps, until ready. Whoever makes it so must call unpark afterwards.
func (w *worker) await(ready func() bool) {
	w.yieldIfDue()
	start := clock.Now()
	for spins := 1; !ready(); spins++ {
		if spins%128 != 0 || clock.Since(start) < spinLimit {
			continue
		}
		if w.parked.Store(true); !ready() {
			<-w.wake
		}
		w.parked.Store(false)
	}
}

func (w *worker) unpark() {
	if w.parked.Load() {
		select {
		case w.wake <- struct{}{}:
		default: // already told
		}
	}
}
