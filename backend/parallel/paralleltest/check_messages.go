package paralleltest

import (
	"context"
	"errors"
	"slices"
	"time"
)

// large is beyond what libraries send eagerly, and what sockets buffer.
const large = 6<<20 + 3

func badPeers(p *probe) {
	for _, peer := range []int{-1, -2, p.Rank(), p.Size(), 1 << 30} {
		if p.Send(peer, []byte{1}) == nil {
			failf("Send to rank %d was accepted", peer)
		}
		if _, err := p.Receive(p.ctx, peer); err == nil {
			failf("Receive from rank %d was accepted", peer)
		}
	}
}

// order sends all before it receives any, so that short messages have the chance to overtake
// long ones, and one peer's to be taken for another's.
func order(p *probe) {
	lengths := []int{1, 0, 0, 1<<20 + 1, 2, 8 << 10, 0, 28 << 10, 3, 64<<10 - 1, 64 << 10, 64<<10 + 1, 100 << 10, 0}
	for i := range 300 {
		lengths = append(lengths, i*i%1021)
	}
	for i, length := range lengths {
		for _, peer := range p.peers() {
			p.sendSample(peer, i, length)
		}
	}
	for _, peer := range slices.Backward(p.peers()) {
		for i, length := range lengths {
			p.expectSample(peer, i, length)
		}
	}
}

func sendCopies(p *probe) {
	lengths := []int{16, 28 << 10, 1 << 20}
	p.withPartner(func(partner int, sending bool) {
		if sending {
			for i, length := range lengths {
				message := sample(p.Rank(), partner, i, length)
				p.send(partner, message)
				clear(message)
			}
			p.receive(partner)
			return
		}
		p.sleep(firstPause / 10) // lets the sender spoil its buffers first
		for i, length := range lengths {
			p.expectSample(partner, i, length)
		}
		p.send(partner, nil)
	})
}

// receivedBytesLast looks at a message only after others of its length have been sent, and have had time to arrive.
func receivedBytesLast(p *probe) {
	const length = 8 << 10
	p.withPartner(func(partner int, _ bool) {
		p.sendSample(partner, 0, length)
		held := p.receive(partner)
		p.sendSample(partner, 1, length)
		p.sendSample(partner, 2, length)
		p.sleep(firstPause / 10)
		p.compare(held, partner, 0, length)
		p.expectSample(partner, 1, length)
		p.expectSample(partner, 2, length)
	})
}

// crossingSends has neighbours in a ring send to each other at once.
func crossingSends(p *probe) {
	if p.Size() == 1 {
		return
	}
	next, previous := (p.Rank()+1)%p.Size(), (p.Rank()+p.Size()-1)%p.Size()
	p.sendSample(next, 0, large)
	p.sendSample(previous, 1, large)
	p.expectSample(previous, 0, large)
	p.expectSample(next, 1, large)
}

// endedContext ends waits before a message is sent, and then while it travels.
func endedContext(p *probe) {
	lengths := []int{large, 5, 0, 100 << 10}
	p.withPartner(func(partner int, sending bool) {
		if sending {
			p.receive(partner)
			for i, length := range lengths {
				p.sendSample(partner, i, length)
			}
			return
		}
		for _, limit := range []time.Duration{0, 5 * time.Millisecond} {
			if _, arrived := p.receiveWithin(partner, limit); arrived {
				failf("a message came from rank %d, which had sent none", partner)
			}
		}
		p.send(partner, nil)
		for i, length := range lengths {
			if i == 1 {
				p.sleep(firstPause / 10) // so that an ended context also meets a message that is there
			}
			message, arrived := p.receiveWithin(partner, 0)
			for limit := 10 * time.Microsecond; !arrived; limit += limit / 4 {
				message, arrived = p.receiveWithin(partner, limit)
			}
			p.compare(message, partner, i, length)
		}
	})
}

func (p *probe) receiveWithin(from int, limit time.Duration) (message []byte, arrived bool) {
	ctx, cancel := context.WithTimeout(p.ctx, limit)
	defer cancel()
	message, err := p.Receive(ctx, from)
	if err != nil && (p.ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
		failf("Receive from rank %d gave an error that is not its context's: %w", from, err)
	}
	return message, err == nil
}
