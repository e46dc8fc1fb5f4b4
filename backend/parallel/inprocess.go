package parallel

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
)

// spinLimit covers the usual lead of one rank over another. Waking a sleeping thread would add as much again.
const spinLimit = 500 * time.Microsecond

var errLeft = errors.New("the rank has left")

// InProcess returns the collectives of size ranks within this process, in the order of their ranks.
func InProcess(size int) []Collective {
	members, collectives := make([]*member, max(size, 0)), make([]Collective, max(size, 0))
	for rank := range members {
		members[rank] = &member{rank: rank, all: members, inboxes: make([]inbox, size), news: make(chan struct{}, 1), left: make(chan struct{})}
		collectives[rank] = members[rank]
	}
	return collectives
}

type member struct {
	rank    int
	all     []*member
	inboxes []inbox // by sender
	news    chan struct{}
	left    chan struct{}
	leaving sync.Once
	// lent is the last message received, which Send may reuse after the next.
	lent, spare []byte
}

type inbox struct {
	sync.Mutex
	messages [][]byte
	waiting  atomic.Int64
}

func (m *member) Rank() int { return m.rank }

func (m *member) Size() int { return len(m.all) }

func (m *member) gone() bool {
	select {
	case <-m.left:
		return true
	default:
		return false
	}
}

func (m *member) check(peer int) error {
	if peer < 0 || peer >= len(m.all) || peer == m.rank {
		return fmt.Errorf("rank %d of %d has no peer %d", m.rank, len(m.all), peer)
	}
	if m.gone() {
		return errLeft
	}
	return nil
}

func (m *member) Send(to int, message []byte) error {
	if err := m.check(to); err != nil {
		return err
	}
	peer, copied := m.all[to], append(m.spare[:0], message...)
	m.spare = nil
	in := &peer.inboxes[m.rank]
	in.Lock()
	in.messages = append(in.messages, copied)
	in.Unlock()
	in.waiting.Add(1)
	select {
	case peer.news <- struct{}{}:
	default: // it has not looked since the last
	}
	return nil
}

func (m *member) Receive(ctx context.Context, from int) ([]byte, error) {
	if err := m.check(from); err != nil {
		return nil, err
	}
	in := &m.inboxes[from]
	for start := clock.Now(); in.waiting.Load() == 0 && clock.Since(start) < spinLimit; {
		runtime.Gosched()
	}
	for in.waiting.Load() == 0 {
		select {
		case <-m.news:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-m.left:
			return nil, errLeft
		case <-m.all[from].left:
			if in.waiting.Load() == 0 {
				return nil, errLeft
			}
		}
	}
	in.waiting.Add(-1)
	in.Lock()
	defer in.Unlock()
	m.spare, m.lent = m.lent, in.messages[0]
	in.messages[0], in.messages = nil, in.messages[1:]
	return m.lent, nil
}

func (m *member) Abort() { m.leaving.Do(func() { close(m.left) }) }

func (m *member) Close() error {
	m.Abort()
	return nil
}
