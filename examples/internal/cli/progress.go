package cli

import (
	"fmt"
	"os"
)

// A ProgressLine redraws one line on standard error for each activity.
type ProgressLine struct {
	activity string // whose line is unfinished, if any
	percent  int64
}

// Update takes amounts in bytes.
func (l *ProgressLine) Update(activity string, done, total int64) {
	percent := 100 * done / max(total, 1)
	if activity != l.activity {
		l.Finish()
	} else if percent == l.percent {
		return
	}
	l.activity, l.percent = activity, percent
	fmt.Fprintf(os.Stderr, "\r%s: %3d%% of %.2f GB", activity, percent, float64(total)/1e9)
}

// Finish ends the line, if there is one.
func (l *ProgressLine) Finish() {
	if l.activity != "" {
		fmt.Fprintln(os.Stderr)
		l.activity = ""
	}
}
