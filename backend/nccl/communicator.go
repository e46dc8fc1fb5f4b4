package nccl

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

var (
	errAborted = errors.New("the NCCL transfers were aborted")
	errClosed  = errors.New("the collective is closed")
)

// A communicator is a gpu.Link. The library can abort one safely only between
// calls, so none of them blocks, and each is followed by polling.
type communicator struct {
	library    *driver.NCCL
	rank, size int
	// aborted is closed by abort.
	aborted  chan struct{}
	aborting sync.Once
	// stage is nil until the rank has joined one.
	stage atomic.Pointer[gpu.Stage]

	calling sync.Mutex
	handle  uintptr // 0 before joining, and once it is being given back

	releasing sync.Once
	released  chan error
}

func newCommunicator(rank, size int) *communicator {
	return &communicator{rank: rank, size: size, aborted: make(chan struct{}), released: make(chan error, 1)}
}

// join leaves the library's call behind if it is aborted. Some builds of RCCL block there until all ranks have come.
func (c *communicator) join(b *gpu.Backend, id driver.UniqueID) error {
	joined := make(chan error, 1)
	go func() {
		joined <- b.OnCard(func() error {
			return c.complete(func() error { return c.library.Init(&c.handle, id, c.rank, c.size) })
		})
	}()
	select {
	case err := <-joined:
		return err
	case <-c.aborted:
		return errAborted
	}
}

func (c *communicator) Queue(stream uintptr, sends, receives []driver.Message) error {
	return c.complete(func() error { return c.library.Exchange(c.handle, stream, sends, receives) })
}

// Gather uses sends and receives for a stage of a pipeline. A second communicator would take buffers
// of its own, and the kernels of two can wait for each other.
func (c *communicator) Gather(stream uintptr, first, ranks int, address uint64, count int) error {
	if ranks == c.size {
		return c.complete(func() error { return c.library.AllGather(c.handle, stream, c.rank, address, count) })
	}
	const floatBytes = 4
	piece := func(rank int) uint64 { return address + uint64(floatBytes*(rank-first)*count) }
	var sends, receives []driver.Message
	for peer := first; peer < first+ranks; peer++ {
		if peer != c.rank {
			sends = append(sends, driver.Message{Peer: peer, Count: count, Address: piece(c.rank)})
			receives = append(receives, driver.Message{Peer: peer, Count: count, Address: piece(peer)})
		}
	}
	return c.Queue(stream, sends, receives)
}

func (c *communicator) Err() error {
	select {
	case <-c.aborted:
		return errAborted
	default:
		return nil
	}
}

// complete makes a call, and waits for the library's thread to finish it.
func (c *communicator) complete(call func() error) error {
	// Putting a group on the stream takes far less than spinLimit, and connecting far more.
	const spinLimit, pause = time.Millisecond, 100 * time.Microsecond
	start, busy := time.Now(), true
	poll := func() (err error) {
		busy, err = c.library.Busy(c.handle)
		return err
	}
	err := c.unlessAborted(call)
	for err == nil && busy {
		if time.Since(start) > spinLimit {
			time.Sleep(pause)
		}
		err = c.unlessAborted(poll)
	}
	return err
}

func (c *communicator) unlessAborted(call func() error) error {
	c.calling.Lock()
	defer c.calling.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	return call()
}

// abort may be called from any goroutine, and does not wait.
func (c *communicator) abort() {
	c.aborting.Do(func() { close(c.aborted) })
	c.release((*driver.NCCL).Abort)
}

// release has a goroutine of its own, since the library may wait for the other ranks to leave too.
func (c *communicator) release(giveBack func(*driver.NCCL, uintptr) error) {
	c.releasing.Do(func() {
		go func() {
			defer close(c.released)
			c.calling.Lock()
			handle := c.handle
			c.handle = 0
			if c.calling.Unlock(); handle == 0 {
				return
			}
			// An abort waits until the graphs are destroyed, and they until it has ended their transfers.
			var left error
			var leaving sync.WaitGroup
			if s := c.stage.Load(); s != nil {
				leaving.Go(func() { left = s.Leave() })
			}
			if c.Err() == nil {
				leaving.Wait()
			}
			err := giveBack(c.library, handle)
			leaving.Wait()
			c.released <- errors.Join(left, err)
		}()
	})
}

// close must follow the last transfer, or abort. It gives up on a library that is stuck, and sooner once ctx has ended.
func (c *communicator) close(ctx context.Context) error {
	const patience, grace = 10 * time.Second, time.Second
	c.release((*driver.NCCL).Destroy)
	ctx, cancel := context.WithTimeout(ctx, patience-grace)
	defer cancel()
	select {
	case err := <-c.released:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-c.released:
		return err
	case <-time.After(grace):
		return errors.New("NCCL has not let go of its communicator")
	}
}
