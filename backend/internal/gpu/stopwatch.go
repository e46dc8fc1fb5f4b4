package gpu

import (
	"strings"
	"unsafe"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// timedTogether is how many launches the host makes while the card is held up.
const timedTogether = 16

// A stopwatch times kernels on the card, while each is set.
type stopwatch struct {
	each   func(name string, seconds float64)
	events []uintptr
}

// TimeKernels has later kernels launched one by one, and tells each of their times, until it is given nil.
// A batch with all-gathers is not timed. gpu-report finds this method by its name.
func (b *Backend) TimeKernels(each func(name string, seconds float64)) {
	const withTiming = 0
	w := &b.queue.stopwatch
	b.run(func() {
		for b.flush(); len(w.events) <= timedTogether && b.failure == nil; {
			w.events = append(w.events, b.make(driver.NewEvent, driver.DestroyEvent, withTiming))
		}
	})
	w.each = each
}

// launchTimed puts an event before and after each kernel. The card must be current.
func (b *Backend) launchTimed(entries []byte) {
	w := &b.queue.stopwatch
	for len(entries) > 0 && b.failure == nil {
		b.holdUp()
		b.call(driver.RecordEvent, w.events[0], b.stream)
		var names []string
		for len(entries) > 0 && len(names) < timedTogether {
			h := (*launchHeader)(unsafe.Pointer(&entries[0]))
			size := int(unsafe.Sizeof(*h)) + int(h.size)
			b.launchEach(entries[:size])
			entries, names = entries[size:], append(names, strings.TrimPrefix(kernels.All[h.kernel].Name(), "eaglet_"))
			b.call(driver.RecordEvent, w.events[len(names)], b.stream)
		}
		b.call(driver.SyncEvent, w.events[len(names)])
		for i, name := range names {
			var milliseconds float32
			if b.call(driver.ElapsedTime, uintptr(unsafe.Pointer(&milliseconds)), w.events[i], w.events[i+1]); b.failure == nil {
				w.each(name, float64(milliseconds)/1e3)
			}
		}
	}
}

// holdUp keeps the stream busy with a copy to the unused part of the parameter buffer. An idle
// card would wait for the host between two events, and for longer than many a kernel takes.
func (b *Backend) holdUp() {
	const most = 16 << 20
	m := &b.params
	if size := min(most, m.incoming.size-m.used); size > 0 {
		b.call(driver.Upload, uintptr(m.incoming.address)+uintptr(m.used), m.outgoing.address+uintptr(m.used), uintptr(size), b.stream)
	}
}
