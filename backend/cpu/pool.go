package cpu

import (
	"fmt"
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

// A share is a run of chunks, packed as first<<32 | end. Its owner takes from the
// front, which keeps its reads sequential, and the others take from the back.
type share struct {
	span atomic.Uint64
	_    [56]byte // a cache line to itself
}

func (s *share) take(front bool) (chunk int, ok bool) {
	for {
		span := s.span.Load()
		first, end := span>>32, span&(1<<32-1)
		switch {
		case first >= end:
			return 0, false
		case front && s.span.CompareAndSwap(span, span+1<<32):
			return int(first), true
		case !front && s.span.CompareAndSwap(span, span-1):
			return int(end - 1), true
		}
	}
}

func newPool(threads int, kernels *kernelSet) *pool {
	p := new(pool)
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
	threads := min(len(p.workers), chunks)
	j := &job{work: work, shares: make([]share, threads)}
	j.pending.Store(int64(chunks))
	for i := range j.shares {
		j.shares[i].span.Store(uint64(i*chunks/threads)<<32 | uint64((i+1)*chunks/threads))
	}
	if threads > 1 {
		p.publish(j, threads)
	}
	if caller := p.workers[0]; !j.help(caller) {
		caller.await(func() bool { return j.pending.Load() == 0 })
	}
	if fault := j.fault.Load(); fault != nil {
		return *fault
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
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	done, nextLook := 0, 1
	for i := range j.shares {
		share, own := &j.shares[(w.index+i)%len(j.shares)], i == 0
		for chunk, ok := share.take(own); ok; chunk, ok = share.take(own) {
			j.runChunk(w, chunk)
			if done++; done == nextLook {
				nextLook += w.yieldIfDue()
			}
		}
	}
	return done > 0 && j.pending.Add(int64(-done)) == 0
}

func (j *job) runChunk(w *worker, chunk int) {
	defer func() {
		if cause := recover(); cause != nil {
			err := fmt.Errorf("cpu: %w", guard.ErrorOf(cause))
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
