package standin

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

// A pair is two ranks, on the devices of those numbers, that one thread drives.
type pair struct {
	*rig
	nccl                   *driver.NCCL
	communicators, streams [2]uintptr
	memory                 [2]uint64
}

const pairFloats = 64

func newPair(r *rig) *pair {
	r.Configure(Card{Devices: 2})
	p := &pair{rig: r}
	var err error
	p.nccl, err = driver.OpenNCCL([]string{r.Path})
	require.NoError(r.t, err)
	id, err := p.nccl.NewID()
	require.NoError(r.t, err)
	for rank := range 2 {
		r.use(uintptr(rank))
		p.streams[rank], p.memory[rank] = r.create(driver.NewStream, driver.StreamNonBlocking), uint64(r.create(driver.Alloc, 4*pairFloats))
		require.NoError(r.t, p.nccl.Init(&p.communicators[rank], id, rank, 2))
		require.Equal(r.t, rank == 0, p.busy(rank), "joining waits for all ranks")
	}
	require.False(r.t, p.busy(0))
	return p
}

// busy polls more often than a call that waits for no peer needs.
func (p *pair) busy(rank int) (busy bool) {
	p.use(uintptr(rank))
	for range 3 {
		var err error
		busy, err = p.nccl.Busy(p.communicators[rank])
		require.NoError(p.t, err)
	}
	return busy
}

// transfer has rank 0 send, or rank 1 receive.
func (p *pair) transfer(rank, count int, address uint64) error {
	var ways [2][]driver.Message
	ways[rank] = []driver.Message{{Peer: 1 - rank, Count: count, Address: address}}
	return p.nccl.Exchange(p.communicators[rank], p.streams[rank], ways[0], ways[1])
}

func TestNCCLRefusesMisuse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPair(r)
		r.use(1)
		require.ErrorContains(t, p.transfer(0, 1, p.memory[0]), "device is not current")
		r.use(0)
		require.ErrorContains(t, p.transfer(0, 1, p.memory[1]), "not within this device's memory")
		require.ErrorContains(t, p.transfer(0, pairFloats+1, p.memory[0]), "not within this device's memory")

		r.use(1)
		require.NoError(t, p.transfer(1, 1, p.memory[1]))
		require.True(t, p.busy(1), "the first transfer waits for the peer's")
		require.ErrorContains(t, p.transfer(1, 1, p.memory[1]), "still in progress")
		require.ErrorContains(t, p.nccl.Destroy(p.communicators[1]), "still in progress")
		require.NoError(t, p.nccl.Abort(p.communicators[1]))
		require.ErrorContains(t, p.transfer(1, 1, p.memory[1]), "given back already")
	})
}

func TestUnmatchedSizesFaultBothDevices(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPair(r)
		for rank := range 2 {
			r.use(uintptr(rank))
			require.NoError(t, p.transfer(rank, 8+rank, p.memory[rank]))
		}
		require.False(t, p.busy(0) || p.busy(1))
		require.ErrorContains(t, p.nccl.Destroy(p.communicators[1]), "queued work still uses it")
		for rank := range 2 {
			r.use(uintptr(rank))
			require.NotZero(t, r.code(driver.SyncStream, p.streams[rank]))
		}
		require.Contains(t, r.Complaints(), "differ in size")
	})
}

func (p *pair) gather(rank int) {
	p.use(uintptr(rank))
	require.NoError(p.t, p.nccl.AllGather(p.communicators[rank], p.streams[rank], rank, p.memory[rank], 1))
}

// capture returns each rank's instance of an all-gather.
func (p *pair) capture() (instances [2]uintptr) {
	for rank := range 2 {
		p.use(uintptr(rank))
		p.must(driver.BeginCapture, p.streams[rank], driver.CaptureThisThread)
		p.gather(rank)
	}
	for rank := range 2 {
		require.False(p.t, p.busy(rank))
		graph := new(uintptr)
		p.must(driver.EndCapture, p.streams[rank], uintptr(unsafe.Pointer(graph)))
		instances[rank] = p.create(driver.Instantiate, *graph, 0)
		p.must(driver.DestroyGraph, *graph)
	}
	return instances
}

func TestOnlyOperationsOfOneCaptureMayMeet(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for want, startSecond := range map[string]func(p *pair, own, later uintptr){
			"":                      func(p *pair, own, _ uintptr) { p.must(driver.LaunchGraph, own, p.streams[1]) },
			"different captures":    func(p *pair, _, later uintptr) { p.must(driver.LaunchGraph, later, p.streams[1]) },
			"that was not captured": func(p *pair, _, _ uintptr) { p.gather(1); p.busy(1) },
		} {
			p := newPair(newRig(t, r.lanes))
			first, later := p.capture(), p.capture()
			p.use(0)
			p.must(driver.LaunchGraph, first[0], p.streams[0])
			p.use(1)
			startSecond(p, first[1], later[1])
			for rank := range 2 {
				p.use(uintptr(rank))
				require.Equal(t, want == "", p.code(driver.SyncStream, p.streams[rank]) == 0, want)
			}
			require.Contains(t, p.Complaints(), want)
		}
	})
}

func TestACommunicatorOutlivesItsGraphs(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPair(r)
		instances, aborted := p.capture(), make(chan error, 1)
		require.ErrorContains(t, p.nccl.Destroy(p.communicators[1]), "a graph still has its work")
		go func() { aborted <- p.nccl.Abort(p.communicators[1]) }()
		require.Never(t, func() bool { return len(aborted) > 0 }, 50*time.Millisecond, 10*time.Millisecond)
		r.must(driver.DestroyInstance, instances[1])
		require.NoError(t, <-aborted)
	})
}
