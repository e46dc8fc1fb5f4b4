package hub

import (
	"sync"
	"time"
)

// Progress describes a download under way.
type Progress struct {
	// Model is the name given to Resolve, and File the file that last advanced.
	Model, File string
	// Done and Total count bytes over all the files being fetched, except a
	// shard index, which must be read to know Total. Done includes what an
	// earlier run left, and never falls.
	Done, Total int64
}

const reportInterval = 100 * time.Millisecond

// A meter sums the progress of concurrent downloads. The zero value reports nothing.
type meter struct {
	model  string
	report func(Progress)

	mu          sync.Mutex
	reached     map[string]int64 // by name, for each expected file
	done, total int64
	lastReport  time.Time
}

// expect adds f to the total. Other files are not counted.
func (m *meter) expect(f remoteFile) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reached == nil {
		m.reached = map[string]int64{}
	}
	m.reached[f.name] = 0
	m.total += f.size
}

// advance records that the first n bytes of f are on disk.
func (m *meter) advance(f remoteFile, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.count(f, n) && (n == f.size || time.Since(m.lastReport) >= reportInterval) {
		m.emit(f)
	}
}

// skip records that another process has fetched f, which by itself is no
// reason to start reporting.
func (m *meter) skip(f remoteFile) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.count(f, f.size) && !m.lastReport.IsZero() {
		m.emit(f)
	}
}

func (m *meter) count(f remoteFile, n int64) (grew bool) {
	before, expected := m.reached[f.name]
	if m.report == nil || !expected || n <= before {
		return false
	}
	m.done += n - before
	m.reached[f.name] = n
	return true
}

func (m *meter) emit(f remoteFile) {
	m.lastReport = time.Now()
	m.report(Progress{Model: m.model, File: f.name, Done: m.done, Total: m.total})
}
