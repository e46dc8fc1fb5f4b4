package cli

import (
	"fmt"
	"os"

	"github.com/eaglet/eaglet/speculative/engine"
)

// A progressLine redraws one line on standard error for each download.
type progressLine struct {
	model   string // whose line is unfinished, if any
	percent int64
}

func (l *progressLine) update(p engine.Progress) {
	percent := 100 * p.Done / max(p.Total, 1)
	if p.Model != l.model {
		l.finish()
	} else if percent == l.percent {
		return
	}
	l.model, l.percent = p.Model, percent
	fmt.Fprintf(os.Stderr, "\rdownloading %s: %3d%% of %.2f GB", p.Model, percent, float64(p.Total)/1e9)
}

func (l *progressLine) finish() {
	if l.model != "" {
		fmt.Fprintln(os.Stderr)
		l.model = ""
	}
}
