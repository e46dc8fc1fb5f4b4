package cpu

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
)

// meeting returns work that ends only when that many chunks are running at once.
func meeting(chunks int) func(*worker, int) {
	var arrived sync.WaitGroup
	arrived.Add(chunks)
	return func(*worker, int) {
		arrived.Done()
		arrived.Wait()
	}
}

// eachPool includes pools with one processor, and with more threads than cores.
func eachPool(t *testing.T, test func(t *testing.T, p *pool)) {
	for _, processors := range []int{1, 4} {
		for _, threads := range []int{1, 2, 3, min(runtime.NumCPU()+6, maxThreads)} {
			t.Run(fmt.Sprintf("%d threads on %d processors", threads, processors), func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
				p := newPool(threads, portableKernels())
				defer p.close()
				test(t, p)
			})
		}
	}
}

func TestPoolRunsEachChunkOnce(t *testing.T) {
	eachPool(t, func(t *testing.T, p *pool) {
		busy := make([]atomic.Bool, len(p.workers))
		for job := range 400 {
			// Plain writes, so that the race detector checks that run waits for them.
			runs := make([]int, job%41)
			require.NoError(t, p.run(len(runs), func(w *worker, chunk int) {
				if busy[w.index].Swap(true) {
					panic("two chunks share a worker")
				}
				if chunk%7 == job%7 {
					runtime.Gosched()
				}
				runs[chunk]++
				busy[w.index].Store(false)
			}))
			require.Equal(t, slices.Repeat([]int{1}, len(runs)), runs)
		}
	})
}

// A lost wake-up would hang this test.
func TestPoolWakesEveryWorker(t *testing.T) {
	eachPool(t, func(t *testing.T, p *pool) {
		for job := range 40 {
			for _, w := range p.workers[1:] {
				for job%2 == 0 && !w.parked.Load() {
					runtime.Gosched()
				}
			}
			require.NoError(t, p.run(len(p.workers), meeting(len(p.workers))))
		}
	})
}

func TestPoolNeverWaitsForAnIdleWorker(t *testing.T) {
	p := newPool(4, portableKernels())
	p.close() // the other three will never come
	done := 0
	require.NoError(t, p.run(10, func(*worker, int) { done++ }))
	require.Equal(t, 10, done)
}

func TestPoolSurvivesAPanicOnAnyWorker(t *testing.T) {
	eachPool(t, func(t *testing.T, p *pool) {
		threads := len(p.workers)
		for _, victim := range []int{0, threads - 1} {
			meet := meeting(threads)
			err := p.run(threads, func(w *worker, chunk int) {
				if meet(w, chunk); w.index == victim {
					panic("planted")
				}
			})
			require.ErrorContains(t, err, "planted")
			require.NotErrorIs(t, err, backend.ErrFault)
			require.NoError(t, p.run(threads, meeting(threads)))
		}
	})
}
