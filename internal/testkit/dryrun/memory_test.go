package dryrun

import (
	"fmt"
	"os"
	"runtime/metrics"
	"strings"
	"sync"
	"time"
)

// usage is what some work took. The peaks are sampled, and count the whole process.
type usage struct {
	elapsed                 time.Duration
	peakHeap, peakAnonymous uint64
}

func measure(work func()) (u usage) {
	sample := func() {
		u.peakHeap, u.peakAnonymous = max(u.peakHeap, heapBytes()), max(u.peakAnonymous, anonymousBytes())
	}
	var sampler sync.WaitGroup
	done, start := make(chan struct{}), time.Now()
	sampler.Go(func() {
		for {
			select {
			case <-done:
				sample()
				return
			case <-time.After(10 * time.Millisecond):
				sample()
			}
		}
	})
	defer sampler.Wait()
	defer close(done)
	work()
	u.elapsed = time.Since(start)
	return // with a value, this would race with the sampler
}

// heapBytes includes garbage that has not been swept.
func heapBytes() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

// anonymousBytes returns the resident memory that no file backs, or 0 outside Linux.
func anonymousBytes() uint64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib uint64
	_, _ = fmt.Sscan(rest, &kib)
	return kib << 10
}
