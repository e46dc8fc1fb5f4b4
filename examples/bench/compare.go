package main

import (
	"fmt"
	"slices"
)

// These are the names of eaglet's contenders. A peer also has a setting called plain.
const (
	plain   = "plain"
	drafted = "speculative"
)

var (
	overPlain = column{"over_plain", "over plain", 3, true}
	overBest  = column{"over_best_peer", "over best peer", 3, true}
)

func overPeer(p *peer) column { return column{"over_" + p.key, "over " + p.name, 3, true} }

// comparing returns a table's columns: a speed, the ratios that compare adds for it, and any others.
func comparing(speed column, others ...column) []column {
	columns := []column{speed, overPlain, overUnconstrained, overUnpredicted, overFixed}
	for _, p := range allPeers {
		columns = append(columns, overPeer(p))
	}
	return slices.Concat(columns, []column{overBest}, others)
}

// compare adds eaglet's speed-ups, repeat by repeat: over plain decoding, over each peer and, if there are several
// peers, over the best. Plain decoding is compared with a peer's plain decoding, and speculation with its fastest
// setting.
func (t *table) compare(speed column) {
	t.addRatios(drafted, plain, overPlain, speed)
	var plains, bests []string
	for _, p := range allPeers {
		if best := t.fastest(speed, p.owns); best != "" {
			plains, bests = append(plains, p.contender(plain)), append(bests, best)
			t.addRatios(plain, p.contender(plain), overPeer(p), speed)
			t.addRatios(drafted, best, overPeer(p), speed)
			t.Notes = append(t.Notes, fmt.Sprintf("over %s: plain is compared with its plain decoding, and speculative with its fastest setting, %s", p.name, best))
		}
	}
	if len(bests) > 1 {
		t.addBest(plain, plains, overBest, speed)
		t.addBest(drafted, bests, overBest, speed)
	}
}

// addBest compares one of our contenders with the fastest of the candidates, and adds a note that names it.
func (t *table) addBest(ours string, candidates []string, ratio, speed column) {
	best := t.fastest(speed, func(contender string) bool { return slices.Contains(candidates, contender) })
	if t.addRatios(ours, best, ratio, speed) {
		t.Notes = append(t.Notes, fmt.Sprintf("%s: %s is compared with %s", ratio.heading, ours, best))
	}
}

// fastest returns the candidate that is fastest on the last data set, which is the sum of any others. It returns ""
// if no candidate ran.
func (t *table) fastest(speed column, candidate func(contender string) bool) string {
	var best row
	for _, r := range t.Rows {
		if r.DataSet == t.Rows[len(t.Rows)-1].DataSet && candidate(r.Contender) && r.Figures[speed.key].Median >= best.Figures[speed.key].Median {
			best = r
		}
	}
	return best.Contender
}

// addRatios adds the ratio to the baseline to each of a contender's rows, unless one of the two did not run.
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
