package cli

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"
)

// A ProgressLine redraws one line on standard error for each activity.
type ProgressLine struct {
	mu        sync.Mutex
	activity  string // whose line is unfinished, if any
	percent   int64
	loadStart time.Time
}

// Update takes amounts in bytes.
func (l *ProgressLine) Update(activity string, done, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	percent := 100 * done / max(total, 1)
	if activity != l.activity {
		l.finish()
	} else if percent == l.percent {
		return
	}
	l.activity, l.percent = activity, percent
	fmt.Fprintf(os.Stderr, "\r%s: %3d%% of %.2f GB", activity, percent, float64(total)/1e9)
}

// Loading is Update for a model's weights. It shows nothing until a second after its first call.
func (l *ProgressLine) Loading(model string, done, total int64) {
	if l.loadStart.IsZero() {
		l.loadStart = time.Now()
	}
	if time.Since(l.loadStart) > time.Second {
		l.Update("loading "+model, done, total)
	}
}

// Finish ends the line, if there is one.
func (l *ProgressLine) Finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finish()
}

func (l *ProgressLine) finish() {
	if l.activity != "" {
		fmt.Fprintln(os.Stderr)
		l.activity = ""
	}
}

// Write ends the line, and then writes text to standard error.
func (l *ProgressLine) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finish()
	return os.Stderr.Write(text)
}

// Logger returns a logger that shows each warning on a line of its own.
func (l *ProgressLine) Logger() *slog.Logger { return warnings(l) }

func warnings(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}
