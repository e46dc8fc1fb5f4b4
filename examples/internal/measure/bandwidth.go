// Package measure holds what the benchmarks share.
package measure

import (
	"runtime"
	"sync"
	"time"
)

// A BandwidthProbe reads memory that is far larger than the processor's caches.
type BandwidthProbe struct {
	lines   []cacheLine
	threads int
}

type cacheLine [8]uint64

// NewBandwidthProbe returns a probe that holds 1 GiB of memory, and reads it with the given number of threads.
func NewBandwidthProbe(threads int) *BandwidthProbe {
	const size = 1 << 30
	lines := make([]cacheLine, size/64)
	for i := range lines {
		lines[i][0] = uint64(i) // untouched pages would all be one page of zeros
	}
	return &BandwidthProbe{lines, threads}
}

// Measure returns bytes a second for the fastest of several access patterns,
// since processors differ in how many streams they read best.
func (p *BandwidthProbe) Measure() float64 {
	best, share := 0.0, len(p.lines)/p.threads
	for _, streams := range []int{1, 2, 3, 4, 6, 8, 16} {
		var readers sync.WaitGroup
		start := time.Now()
		for thread := range p.threads {
			readers.Go(func() { runtime.KeepAlive(readStreams(p.lines[thread*share:][:share], streams)) })
		}
		readers.Wait()
		best = max(best, float64(64*share*p.threads)/time.Since(start).Seconds())
	}
	return best
}

// readStreams loads one word of each cache line, which fetches all of it.
//
//go:noinline
func readStreams(lines []cacheLine, streams int) (sum uint64) {
	const burst = 4
	length := len(lines) / streams
	for offset := 0; offset+burst <= length; offset += burst {
		for stream := range streams {
			next := (*[burst]cacheLine)(lines[stream*length+offset:])
			sum += next[0][0] + next[1][0] + next[2][0] + next[3][0]
		}
	}
	return sum
}
