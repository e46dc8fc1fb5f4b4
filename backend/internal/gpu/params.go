package gpu

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A paramBuffer carries small things between the host and queued work. What is sent goes up in one
// copy before each batch, and lasts until the next wait. Kernels write replies straight to the host.
type paramBuffer struct {
	outgoing       pinned
	incoming       span // its copy on the card
	used, uploaded int
	// round counts, from 1, the times that what had been sent was given up.
	round        int
	reply, fault pinned
}

func (b *Backend) openTransfers() {
	const most = 32 << 20
	size := min(most, 1<<(bits.Len(uint(b.pool.size/16))-1))
	b.params = paramBuffer{outgoing: b.pin(size), reply: b.pin(size / 4), fault: b.pin(4), round: 1}
	b.params.incoming, _ = b.pool.takeLow(size) // the first sixteenth of an empty pool
	clear(b.params.fault.bytes)
	b.openStaging(size)
}

// paddedSize is the room that so many bytes take. It seldom changes as a context grows, so nor do the addresses after it.
func paddedSize(size int) int { return 1 << bits.Len(uint(max(size, 64)-1)) }

// makeRoom must come before an operation's sends, with their total padded size. It may have to wait.
func (b *Backend) makeRoom(size int) bool {
	m := &b.params
	if b.ok() && size > m.incoming.size {
		b.fail(fmt.Errorf("an operation has %d bytes of indices; the limit is %d", size, m.incoming.size))
	}
	if b.ok() && m.used+size > m.incoming.size {
		b.wait()
	}
	return b.ok()
}

func send[T any](b *Backend, values []T) kernels.Ptr[T] {
	m, data := &b.params, bytesOf(values...)
	copy(m.outgoing.bytes[m.used:], data)
	address := m.incoming.address + uint64(m.used)
	m.used += paddedSize(len(data))
	return kernels.Ptr[T](address)
}

// A sharedParam holds values that many operations use, and that are sent once between waits.
type sharedParam[T any] struct {
	values  []T
	round   int
	address kernels.Ptr[T]
}

func (p *sharedParam[T]) paddedSize() int { return paddedSize(len(bytesOf(p.values...))) }

// pad appends zeros up to a length.
func (p *sharedParam[T]) pad(length int) {
	p.values = append(p.values, make([]T, max(length-len(p.values), 0))...)
}

func (p *sharedParam[T]) sent(b *Backend) kernels.Ptr[T] {
	if p.round != b.params.round {
		p.round, p.address = b.params.round, send(b, p.values)
	}
	return p.address
}

// sendAlone is for an operation's only send. It records a fault if that cannot be made.
func sendAlone[T any](b *Backend, values []T) (address kernels.Ptr[T], ok bool) {
	if !b.makeRoom(paddedSize(len(bytesOf(values...)))) {
		return 0, false
	}
	address = send(b, values)
	b.noteSend(bytesOf(values...), uint64(address))
	return address, true
}

func (b *Backend) uploadParams() {
	if m := &b.params; m.uploaded < m.used {
		b.call(driver.Upload, uintptr(m.incoming.address)+uintptr(m.uploaded), m.outgoing.address+uintptr(m.uploaded), uintptr(m.used-m.uploaded), b.stream)
		m.uploaded = m.used
	}
}

// skipToBoundary must follow an upload. It gives what is sent next an address that depends little on what was.
func (m *paramBuffer) skipToBoundary() {
	const boundaries = 16
	m.used = roundUp(m.used, m.incoming.size/boundaries)
	m.uploaded = m.used
}

// resetParams needs the card to be idle.
func (b *Backend) resetParams() {
	m := &b.params
	m.used, m.uploaded, m.round = 0, 0, m.round+1
	if m.fault.bytes[0] != 0 {
		clear(m.fault.bytes)
		b.fail(errors.New("in MixExperts, a token's ids are not ascending ids of experts"))
	}
}
