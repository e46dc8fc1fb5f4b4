package nccl

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

var (
	errAborted = errors.New("the transfers were aborted")
	errClosed  = errors.New("the collective is closed")
)

// A communicator is a gpu.Link. The library can abort one safely only between
// calls, so none of them blocks, and each is followed by polling.
type communicator struct {
	library *driver.NCCL
	aborted atomic.Bool

	calling sync.Mutex
	handle  uintptr // 0 before joining, and once it is being given back

	releasing sync.Once
	released  chan error
}

func newCommunicator() *communicator { return &communicator{released: make(chan error, 1)} }

func (c *communicator) join(id driver.UniqueID, rank, size int) error {
	return c.complete(func() error { return c.library.Init(&c.handle, id, rank, size) })
}

func (c *communicator) Queue(stream uintptr, sends, receives []driver.Message) error {
	return c.complete(func() error { return c.library.Exchange(c.handle, stream, sends, receives) })
}

func (c *communicator) Err() error {
	if c.aborted.Load() {
		return errAborted
	}
	return nil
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
	c.aborted.Store(true)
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
			if c.calling.Unlock(); handle != 0 {
				c.released <- giveBack(c.library, handle)
			}
		}()
	})
}

// close must follow the last transfer, or abort. It gives up on a library that is stuck.
func (c *communicator) close() error {
	const patience = 10 * time.Second
	c.release((*driver.NCCL).Destroy)
	select {
	case err := <-c.released:
		return err
	case <-time.After(patience):
		return fmt.Errorf("the library has not let go of its communicator after %v", patience)
	}
}
