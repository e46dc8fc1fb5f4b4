package standin

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/dynlib"
)

// A Recorder is a CUDA driver and an NCCL for eight large cards that compute nothing, so a model of
// any size runs on them. What a kernel computes reads as zeros.
type Recorder struct {
	// Path is the library's file.
	Path string

	mark   func()
	stop   func()
	calls  func(list int32, calls **rawCall) int64
	name   func(kernel int32) string
	graphs map[int32][]Call
}

// A CallKind is something that a card can be asked for.
type CallKind int32

// These are in the order of Kind in recorder/log.h.
const (
	mark CallKind = iota
	Kernel
	GraphLaunch
	Capture
	// An Exchange is a collective, or a group of transfers.
	Exchange
	Upload
	// A Wait is for a stream or an event.
	Wait
	// An Allocation is of device memory or pinned memory.
	Allocation
)

// A Call is one thing that a card was asked for.
type Call struct {
	Kind CallKind
	// At is when the driver was entered, on a clock that all cards share.
	At time.Duration
	// These describe a kernel.
	Name    string
	Grid    [3]int
	Threads int
	// Bytes is what an upload or an exchange sends, or a kernel's shared memory.
	Bytes int
	// Nodes are the calls in a graph that was launched.
	Nodes []Call
}

// A rawCall is a Call of recorder/log.h.
type rawCall struct {
	kind      CallKind
	subject   int32
	grid      [3]int32
	threads   int32
	bytes, at int64
}

// OpenRecorder is like [Open].
func OpenRecorder(t testing.TB) *Recorder {
	t.Helper()
	return LoadRecorder(t, builder(t, "recorder"))
}

// LoadRecorder is like [Load].
func LoadRecorder(t testing.TB, build func() (Libraries, error)) *Recorder {
	t.Helper()
	r := &Recorder{Path: copyOf(t, build).Driver, graphs: make(map[int32][]Call)}
	require.NoError(t, dynlib.Bind(r.Path, map[string]any{"recorderMark": &r.mark, "recorderStop": &r.stop, "recorderCalls": &r.calls, "recorderName": &r.name}))
	return r
}

// Mark begins a stretch of the recording, such as a round. It costs next to nothing.
func (r *Recorder) Mark() { r.mark() }

// Stop ends the recording, and returns the calls by stretch and then by card. The cards must be left alone meanwhile.
func (r *Recorder) Stop(cards int) (stretches [][][]Call) {
	defer r.stop()
	for card := range cards {
		stretch := -1
		for _, c := range r.list(int32(card)) {
			if c.Kind != mark {
				stretches[stretch][card] = append(stretches[stretch][card], c)
			} else if stretch++; card == 0 {
				stretches = append(stretches, make([][]Call, cards))
			}
		}
	}
	return stretches
}

// list returns the calls of a card or a graph.
func (r *Recorder) list(number int32) (calls []Call) {
	var first *rawCall
	count := r.calls(number, &first)
	for _, raw := range unsafe.Slice(first, count) {
		c := Call{
			Kind: raw.kind, At: time.Duration(raw.at), Threads: int(raw.threads), Bytes: int(raw.bytes),
			Grid: [3]int{int(raw.grid[0]), int(raw.grid[1]), int(raw.grid[2])},
		}
		switch c.Kind {
		case Kernel:
			c.Name = r.name(raw.subject)
		case GraphLaunch:
			if r.graphs[raw.subject] == nil {
				r.graphs[raw.subject] = r.list(raw.subject)
			}
			c.Nodes = r.graphs[raw.subject]
		}
		calls = append(calls, c)
	}
	return calls
}
