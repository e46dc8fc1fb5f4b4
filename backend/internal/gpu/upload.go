package gpu

import (
	"cmp"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/internal/guard"
)

// staging is two pinned buffers: the host fills one while the card drains the other.
type staging struct {
	buffers       [2]pinned
	drained       [2]uintptr // events
	current, used int
}

func (b *Backend) openStaging(size int) {
	b.run(func() {
		for i := range b.staging.buffers {
			b.staging.buffers[i], b.staging.drained[i] = b.pin(size), b.make(driver.NewEvent, driver.DestroyEvent, driver.EventWithoutTiming)
			b.call(driver.RecordEvent, b.staging.drained[i], b.stream)
		}
	})
}

// upload queues a copy of data, which may be part of a mapped file, and is free to change afterwards.
func (b *Backend) upload(dst uint64, data []byte) (err error) {
	const partBytes = 1 << 20 // several threads are needed to fault pages in as fast as the bus takes them
	s := &b.staging
	b.run(func() {
		b.flush() // queued work may have dst's former contents in use
		for len(data) > 0 && err == nil && b.failure == nil {
			if s.used == len(s.buffers[s.current].bytes) {
				b.call(driver.RecordEvent, s.drained[s.current], b.stream)
				s.current, s.used = 1-s.current, 0
				b.call(driver.SyncEvent, s.drained[s.current])
				continue
			}
			buffer := s.buffers[s.current]
			size := min(len(data), len(buffer.bytes)-s.used)
			err = guard.Each(ceilDiv(size, partBytes), func(part int) {
				copy(buffer.bytes[s.used+part*partBytes:], data[part*partBytes:min((part+1)*partBytes, size)])
			})
			b.call(driver.Upload, uintptr(dst), buffer.address+uintptr(s.used), uintptr(size), b.stream)
			dst, data, s.used = dst+uint64(size), data[size:], roundUp(s.used+size, alignment)
		}
	})
	return cmp.Or(err, b.failure)
}

// uploadTo adds values to a resource's memory.
func uploadTo[T any](h *resourceBase, values []T) (address uint64, err error) {
	data := bytesOf(values...)
	if address, err = h.take(len(data)); err != nil {
		return 0, err
	}
	return address, h.owner.upload(address, data)
}
