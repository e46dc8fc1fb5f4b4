package parallel

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	errs "github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/guard"
)

// A message's last byte gives its kind, which leaves its start aligned for floats.
const (
	kindControl byte = iota + 1
	kindValues
	kindFailure
	kindVote
)

// A link is a rank's collective, with a deadline. Any failure is sent to all the other ranks, which pass it on. So no
// rank waits for the deadline if another already knows the cause.
type link struct {
	Collective
	timeout time.Duration
	// steps counts what the rank has got done.
	steps atomic.Int64
	// idle is closed when the last guarded work has returned, which stalled work may never do.
	idle chan struct{}
}

// guard runs work, and fails the group if that fails or makes no progress for the timeout.
// It counts ticks and not time, so that a process that is suspended as a whole can go on.
func (l *link) guard(ctx context.Context, work func(context.Context) error) error {
	const ticks = 16
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout, idle, told := l.timeout, make(chan struct{}), make(chan struct{})
	l.idle = idle
	var err error
	go func() {
		defer close(idle)
		if err = attempt(ctx, work); err != nil {
			err = l.broadcastFailure(err)
			close(told) // before Abort, which may linger over a stalled peer
			l.Abort()
		}
	}()
	ticker := time.NewTicker(max(timeout/ticks, time.Millisecond))
	defer ticker.Stop()
	for quiet, seen := 0, l.steps.Load(); quiet < ticks; quiet++ {
		select {
		case <-idle:
			return err
		case <-ticker.C:
		}
		if steps := l.steps.Load(); steps != seen {
			quiet, seen = -1, steps
		}
	}
	cancel(fmt.Errorf("no answer within %v", timeout))
	defer l.Abort() // which ends a wait on the device too
	select {
	case <-told:
		return err
	case <-time.After(timeout / ticks):
		return errs.Errorf(ErrRankFailed, "rank %d made no progress for %v", l.Rank(), timeout)
	}
}

// waitIdle waits for guarded work to return, and reports whether it did.
func (l *link) waitIdle(limit time.Duration) bool {
	if l.idle == nil {
		return true
	}
	select {
	case <-l.idle:
		return true
	case <-time.After(limit):
		return false
	}
}

// attempt returns work's error, or its panic as one.
func attempt(ctx context.Context, work func(context.Context) error) (err error) {
	fault := guard.Run(func() { err = work(ctx) })
	return cmp.Or(fault, err)
}

// fail tells the other ranks, and gives up on them.
func (l *link) fail(err error) error {
	defer l.Abort()
	return l.broadcastFailure(err)
}

func (l *link) broadcastFailure(err error) error {
	if !errors.Is(err, ErrRankFailed) {
		err = errs.Errorf(ErrRankFailed, "rank %d has failed: %w", l.Rank(), err)
	}
	note, _ := json.Marshal(faultOf(err)) // which has only strings and integers
	for peer := range l.Size() {
		if peer != l.Rank() {
			_ = l.Send(peer, append(note, kindFailure)) // it may be the one that failed
		}
	}
	return err
}

// receive returns the body of a message, which is valid until the next.
func (l *link) receive(ctx context.Context, from int, kind byte) ([]byte, error) {
	message, err := l.Receive(ctx, from)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, errs.Errorf(ErrRankFailed, "rank %d was waiting for rank %d: %w", l.Rank(), from, err)
	}
	l.steps.Add(1)
	if body, ok := bytes.CutSuffix(message, []byte{kind}); ok {
		return body, nil
	}
	failure := new(fault)
	if body, ok := bytes.CutSuffix(message, []byte{kindFailure}); ok && json.Unmarshal(body, failure) == nil {
		return nil, failure
	}
	return nil, fmt.Errorf("rank %d is out of step", from)
}

func bytesOf(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), floatBytes*len(values))
}

// sendValues needs capacity for one more value in its slice.
func (l *link) sendValues(to int, values []float32) error {
	return l.Send(to, append(bytesOf(values[:len(values)+1])[:floatBytes*len(values)], kindValues))
}

func (l *link) receiveValues(ctx context.Context, from int, values []float32) error {
	body, err := l.receive(ctx, from, kindValues)
	if err == nil && len(body) != floatBytes*len(values) {
		return fmt.Errorf("rank %d sent %d bytes for %d values", from, len(body), len(values))
	}
	copy(bytesOf(values), body)
	return err
}

// An encoder makes control messages. Its first message describes their type, so every decoder must receive that one.
type encoder struct {
	buffer bytes.Buffer
	gob    *gob.Encoder
}

func (e *encoder) message(value any) ([]byte, error) {
	if e.buffer.Reset(); e.gob == nil {
		e.gob = gob.NewEncoder(&e.buffer)
	}
	err := e.gob.Encode(value)
	e.buffer.WriteByte(kindControl)
	return e.buffer.Bytes(), err
}

type decoder struct {
	body bytes.Reader
	gob  *gob.Decoder
}

func (d *decoder) receive(ctx context.Context, l *link, from int, value any) error {
	body, err := l.receive(ctx, from, kindControl)
	if err != nil {
		return err
	}
	if d.body.Reset(body); d.gob == nil {
		d.gob = gob.NewDecoder(&d.body)
	}
	return d.gob.Decode(value)
}
