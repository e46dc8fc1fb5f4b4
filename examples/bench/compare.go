package main

import (
	"fmt"
	"slices"
	"strings"
)

// These name the contenders. llama.cpp's settings follow its prefix.
const (
	plain       = "plain"
	drafted     = "speculative"
	llamaPrefix = "llama.cpp "
)

var (
	overPlain = column{"over_plain", "over plain", 3, true}
	overLlama = column{"over_llama", "over llama.cpp", 3, true}
)

// compare adds our engines' speed-ups in one column, run by run. Speculation is held against
// the one setting of llama.cpp that is fastest on the last data set, which sums up any others.
func (t *table) compare(speed column) {
	var best row
	for _, r := range t.Rows {
		if r.DataSet == t.Rows[len(t.Rows)-1].DataSet && strings.HasPrefix(r.Contender, llamaPrefix) && r.Figures[speed.key].Median >= best.Figures[speed.key].Median {
			best = r
		}
	}
	for _, r := range t.Rows {
		switch r.Contender {
		case plain:
			t.addRatios(r, overLlama, speed, llamaPrefix+plain)
		case drafted:
			t.addRatios(r, overPlain, speed, plain)
			t.addRatios(r, overLlama, speed, best.Contender)
		}
	}
	if best.Contender != "" {
		t.Notes = append(t.Notes, fmt.Sprintf("over llama.cpp: plain is beside its plain, and speculative beside its fastest here, %s", best.Contender))
	}
}

// addRatios adds nothing if the baseline did not run.
func (t *table) addRatios(r row, ratio, speed column, baseline string) {
	if i := slices.IndexFunc(t.Rows, func(other row) bool { return other.DataSet == r.DataSet && other.Contender == baseline }); i >= 0 {
		for run, theirs := range t.Rows[i].Figures[speed.key].Runs {
			r.add(ratio, over(r.Figures[speed.key].Runs[run], theirs))
		}
	}
}
