package mpi

import (
	"fmt"
	"time"
)

// A tag tells messages from the notice that a rank sends last.
type tag int

const (
	tagMessage tag = iota
	tagClosed
	tagAborted
)

// A transfer is a send or a receive. MPI holds its data until it has finished.
type transfer struct {
	tag     tag
	data    buffer
	request request
}

// A link is the traffic with one peer, oldest first.
type link struct {
	sending, receiving []*transfer
	arrived            []buffer
	// last is the tag of what arrived last.
	last tag
}

// traffic moves messages by calls that do not wait. It is not safe for concurrent use.
type traffic struct {
	lib   *library
	links []link
	// unfinished counts the transfers that MPI holds, and moved is when one last started or finished.
	unfinished int
	moved      time.Time
	// fault is the first failure, after which MPI is not called, and keeps the buffers that it has.
	fault error
}

func (t *traffic) send(to int, tag tag, message []byte) {
	if t.fault != nil {
		return
	}
	out := &transfer{tag: tag}
	if out.data, t.fault = t.lib.take(len(message)); t.fault != nil {
		return
	}
	copy(out.data, message)
	if t.fault = t.lib.startSend(out, to); t.fault == nil {
		t.begin(&t.links[to].sending, out)
		t.settle(&t.links[to])
	}
}

// poll lets MPI work, and starts to receive what any peer has sent.
func (t *traffic) poll() {
	for t.fault == nil && t.accept() {
	}
	for i := 0; i < len(t.links) && t.unfinished > 0; i++ {
		t.settle(&t.links[i])
	}
}

func (t *traffic) accept() bool {
	next, found, err := t.lib.probe()
	if t.fault = err; !found {
		return false
	}
	if next.from < 0 || next.from >= len(t.links) || next.length < 0 || next.tag > tagAborted {
		t.fault = fmt.Errorf("MPI rank %d runs another program, since it sent %d bytes with tag %d", next.from, next.length, next.tag)
		return false
	}
	in := &transfer{tag: next.tag}
	if in.data, t.fault = t.lib.take(next.length); t.fault != nil {
		return false
	}
	if t.fault = t.lib.startReceive(in, next.from); t.fault == nil {
		t.begin(&t.links[next.from].receiving, in)
	}
	return true
}

func (t *traffic) begin(queue *[]*transfer, started *transfer) {
	*queue, t.unfinished, t.moved = append(*queue, started), t.unfinished+1, time.Now()
}

func (t *traffic) settle(l *link) {
	for out := t.finish(&l.sending); out != nil; out = t.finish(&l.sending) {
		t.lib.give(out.data)
	}
	for in := t.finish(&l.receiving); in != nil; in = t.finish(&l.receiving) {
		if l.last = in.tag; in.tag == tagMessage {
			l.arrived = append(l.arrived, in.data)
		} else {
			t.lib.give(in.data)
		}
	}
}

// finish removes and returns a queue's oldest transfer, if MPI is done with it.
func (t *traffic) finish(queue *[]*transfer) *transfer {
	if len(*queue) == 0 || t.fault != nil {
		return nil
	}
	oldest, done := (*queue)[0], false
	if done, t.fault = t.lib.finished(oldest); !done {
		return nil
	}
	*queue, t.unfinished, t.moved = (*queue)[1:], t.unfinished-1, time.Now()
	return oldest
}

// dropUnread frees what has arrived, once nobody will ask for it.
func (t *traffic) dropUnread() {
	for i := range t.links {
		for _, unread := range t.links[i].arrived {
			t.lib.give(unread)
		}
		t.links[i].arrived = nil
	}
	t.lib.freeSpare()
}
