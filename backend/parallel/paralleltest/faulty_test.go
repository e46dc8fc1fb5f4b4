package paralleltest

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
)

type defect int

const (
	none defect = iota
	acceptsBadPeer
	panicsAtBadPeer
	dropsEmpty
	truncates
	shortOvertakes
	confusesPeers
	keepsCallersBuffer
	reusesReceived
	blocksOnLarge
	waitsForIdlePeer
	ignoresContext
	hidesContextError
	losesAtDeadline
	sendsOnlyInCalls

	ignoresStride
	quietsNaN
	pairsBackwards
	spoilsSource
	receivesAtRead
)

// faulty is a collective with one defect. peers are all the ranks, for defects that take two.
type faulty struct {
	parallel.Collective
	defect defect
	peers  []*faulty
	ctx    context.Context // ends at Abort
	abort  func()
	busy   atomic.Int32 // not 0 within a call that can wait

	held     func() error // a Send that was put off
	received []byte
	lost     bool
}

func (f *faulty) Abort() {
	f.abort()
	f.Collective.Abort()
}

func (f *faulty) flush() error {
	held := f.held
	if f.held = nil; held == nil {
		return nil
	}
	return held()
}

func (f *faulty) Send(to int, message []byte) error {
	if to < 0 || to >= f.Size() || to == f.Rank() {
		switch f.defect {
		case acceptsBadPeer:
			return nil
		case panicsAtBadPeer:
			panic("no such peer")
		}
		return f.Collective.Send(to, message)
	}
	if f.defect == shortOvertakes && len(message) < 1<<20 {
		return errors.Join(f.Collective.Send(to, message), f.flush())
	}
	if err := f.flush(); err != nil {
		return err
	}
	switch {
	case f.defect == dropsEmpty && len(message) == 0:
		return nil
	case f.defect == truncates:
		message = message[:min(len(message), 4<<20)]
	case f.defect == reusesReceived:
		clear(f.received)
	case f.defect == blocksOnLarge && len(message) == large:
		<-f.ctx.Done()
	case f.defect == waitsForIdlePeer && len(message) == large:
		f.busy.Add(1)
		defer f.busy.Add(-1)
		for f.peers[to].busy.Load() == 0 && f.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	case f.defect == shortOvertakes, f.defect == sendsOnlyInCalls && len(message) == large:
		message = slices.Clone(message)
		fallthrough
	case f.defect == keepsCallersBuffer:
		f.held = func() error { return f.Collective.Send(to, message) }
		return nil
	}
	return f.Collective.Send(to, message)
}

func (f *faulty) Receive(ctx context.Context, from int) (message []byte, err error) {
	f.busy.Add(1)
	defer f.busy.Add(-1)
	if err := f.flush(); err != nil {
		return nil, err
	}
	if f.defect == confusesPeers && from >= 0 && from < f.Size() && from != f.Rank() {
		from = (f.Rank() + 1) % f.Size()
	}
	if f.defect == ignoresContext {
		ctx = context.Background()
	}
	f.received, err = f.Collective.Receive(ctx, from)
	switch {
	case f.defect == hidesContextError && err != nil:
		return nil, errors.New("no message")
	case f.defect == losesAtDeadline && err == nil && ctx.Err() != nil && !f.lost:
		f.lost = true
		return nil, ctx.Err()
	}
	return f.received, err
}

// direct moves tensors as messages. It is also its rank's backend, so that it can put work off until a Read.
type direct struct {
	*faulty
	backend.Backend
	atRead []func()
}

func (d *direct) Close() error { return errors.Join(d.faulty.Close(), d.Backend.Close()) }

func (d *direct) Read(ctx context.Context, src backend.Tensor, values []float32) error {
	for _, write := range d.atRead {
		write()
	}
	d.atRead = nil
	return d.Backend.Read(ctx, src, values)
}

func (d *direct) Exchange(sends, receives []parallel.Transfer) error {
	for _, send := range sends {
		values := make([]float32, send.Tensor.Rows*send.Tensor.Cols)
		if err := d.Backend.Read(d.ctx, send.Tensor, values); err != nil {
			return err
		}
		var message []byte
		for _, value := range values {
			if d.defect == quietsNaN && value != value {
				value = float32(math.NaN())
			}
			message = binary.LittleEndian.AppendUint32(message, math.Float32bits(value))
		}
		if err := d.Send(send.Peer, message); err != nil {
			return err
		}
		if d.defect == spoilsSource {
			d.Write(send.Tensor, make([]float32, len(values)))
		}
	}
	if d.defect == pairsBackwards && len(receives) == 5*(d.Size()-1) {
		receives[0], receives[len(receives)-d.Size()+1] = receives[len(receives)-d.Size()+1], receives[0]
	}
	for _, receive := range receives {
		message, err := d.Receive(d.ctx, receive.Peer)
		if err != nil {
			return err
		}
		values := make([]float32, len(message)/4)
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(message[4*i:]))
		}
		if d.defect == ignoresStride {
			receive.Tensor.Stride = receive.Tensor.Cols
		}
		if write := func() { d.Write(receive.Tensor, values) }; d.defect == receivesAtRead {
			d.atRead = append(d.atRead, write)
		} else {
			write()
		}
	}
	return nil
}
