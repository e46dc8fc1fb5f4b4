package paralleltest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/attempt"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A probe is one rank's view of the check. Its methods end the part at a fault.
type probe struct {
	parallel.Collective
	ctx          context.Context
	backend      backend.Backend
	longestPause time.Duration
}

func failf(format string, args ...any) { attempt.Fail(fmt.Errorf(format, args...)) }

func (p *probe) peers() (peers []int) {
	for peer := range p.Size() {
		if peer != p.Rank() {
			peers = append(peers, peer)
		}
	}
	return peers
}

// withPartner pairs the ranks off, and runs twice, each of a pair sending once. An odd rank out does nothing.
func (p *probe) withPartner(run func(partner int, sending bool)) {
	if partner := p.Rank() ^ 1; partner < p.Size() {
		run(partner, p.Rank() < partner)
		run(partner, p.Rank() > partner)
	}
}

// sample returns bytes that both ends can make, and that differ from one message to another.
func sample(from, to, index, length int) []byte {
	var seed [32]byte
	for i, n := range []int{from, to, index, length} {
		binary.LittleEndian.PutUint64(seed[8*i:], uint64(n))
	}
	message := make([]byte, length)
	_, _ = rand.NewChaCha8(seed).Read(message) // never fails
	return message
}

func (p *probe) send(to int, message []byte) {
	if err := p.Send(to, message); err != nil {
		failf("sending %d bytes to rank %d: %w", len(message), to, err)
	}
}

func (p *probe) receive(from int) []byte {
	message, err := p.Receive(p.ctx, from)
	if err != nil {
		failf("receiving from rank %d: %w", from, err)
	}
	return message
}

func (p *probe) sendSample(to, index, length int) { p.send(to, sample(p.Rank(), to, index, length)) }

func (p *probe) expectSample(from, index, length int) {
	p.compare(p.receive(from), from, index, length)
}

func (p *probe) compare(message []byte, from, index, length int) {
	if len(message) != length {
		failf("message %d from rank %d has %d bytes, not %d", index, from, len(message), length)
	}
	if !bytes.Equal(message, sample(from, p.Rank(), index, length)) {
		failf("message %d from rank %d does not hold the %d bytes that were sent", index, from, length)
	}
}

// meet waits for every rank, and shows that no message is left over.
func (p *probe) meet() {
	const index, length = -1, 11
	for _, peer := range p.peers() {
		p.sendSample(peer, index, length)
	}
	for _, peer := range p.peers() {
		p.expectSample(peer, index, length)
	}
}

func (p *probe) sleep(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-p.ctx.Done():
		attempt.Fail(p.ctx.Err())
	}
}
