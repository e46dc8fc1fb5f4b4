package main

import (
	"fmt"
	"os"
)

// A progressLine redraws one line on standard error for each activity.
type progressLine struct {
	activity string // whose line is unfinished, if any
	percent  int64
}

func (l *progressLine) update(activity string, done, total int64) {
	if percent := 100 * done / max(total, 1); activity != l.activity || percent != l.percent {
		if activity != l.activity {
			l.finish()
		}
		*l = progressLine{activity, percent}
		fmt.Fprintf(os.Stderr, "\r%s: %3d%% of %.2f GB", activity, percent, float64(total)/1e9)
	}
}

func (l *progressLine) finish() {
	if l.activity != "" {
		fmt.Fprintln(os.Stderr)
	}
}
