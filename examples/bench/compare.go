package main

import (
	"fmt"
	"slices"
)

// These name our contenders. The first is also a setting of a peer.
const (
	plain   = "plain"
	drafted = "speculative"
)

var (
	overPlain = column{"over_plain", "over plain", 3, true}
	overBest  = column{"over_best_peer", "over best peer", 3, true}
)

func overPeer(p *peer) column { return column{"over_" + p.key, "over " + p.name, 3, true} }

// comparing lays out a speed, the ratios that compare adds for it, and other columns.
func comparing(speed column, others ...column) []column {
	columns := []column{speed, overPlain, overUnconstrained, overUnpredicted, overFixed}
	for _, p := range allPeers {
		columns = append(columns, overPeer(p))
	}
	return slices.Concat(columns, []column{overBest}, others)
}

// compare adds our engines' speed-ups in one column, run by run: over each peer and, if there are
// several, over the best. Plain is held against plain, and speculation against any setting.
func (t *table) compare(speed column) {
	t.addRatios(drafted, plain, overPlain, speed)
	var plains, bests []string
	for _, p := range allPeers {
		if best := t.fastest(speed, p.owns); best != "" {
			plains, bests = append(plains, p.contender(plain)), append(bests, best)
			t.addRatios(plain, p.contender(plain), overPeer(p), speed)
			t.addRatios(drafted, best, overPeer(p), speed)
			t.Notes = append(t.Notes, fmt.Sprintf("over %s: plain is beside its plain, and speculative beside its fastest here, %s", p.name, best))
		}
	}
	if len(bests) > 1 {
		t.addBest(plain, plains, speed)
		t.addBest(drafted, bests, speed)
	}
}

func (t *table) addBest(ours string, candidates []string, speed column) {
	best := t.fastest(speed, func(contender string) bool { return slices.Contains(candidates, contender) })
	if t.addRatios(ours, best, overBest, speed) {
		t.Notes = append(t.Notes, fmt.Sprintf("%s: %s is beside %s", overBest.heading, ours, best))
	}
}

// fastest judges by the last data set, which sums up any others. It returns "" if no candidate ran.
func (t *table) fastest(speed column, candidate func(contender string) bool) string {
	var best row
	for _, r := range t.Rows {
		if r.DataSet == t.Rows[len(t.Rows)-1].DataSet && candidate(r.Contender) && r.Figures[speed.key].Median >= best.Figures[speed.key].Median {
			best = r
		}
	}
	return best.Contender
}

// addRatios adds to each of a contender's rows, unless it or the baseline did not run.
func (t *table) addRatios(contender, baseline string, ratio, speed column) (added bool) {
	for _, r := range t.Rows {
		i := slices.IndexFunc(t.Rows, func(other row) bool { return other.DataSet == r.DataSet && other.Contender == baseline })
		if r.Contender != contender || i < 0 {
			continue
		}
		for run, theirs := range t.Rows[i].Figures[speed.key].Runs {
			r.add(ratio, over(r.Figures[speed.key].Runs[run], theirs))
		}
		added = true
	}
	return added
}
