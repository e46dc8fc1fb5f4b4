package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/eaglet/eaglet/speculative/engine"
)

func plain(r engine.RankPlan) engine.Work { return r.Plain }

func round(r engine.RankPlan) engine.Work { return r.Round }

func column(ranks []engine.RankPlan, of func(engine.RankPlan) engine.Work) (work []engine.Work) {
	for _, rank := range ranks {
		work = append(work, of(rank))
	}
	return work
}

func report(out io.Writer, plan *engine.Plan, s speeds) error {
	lines := []string{"rank\tstage\tweights\tstates\tcache a token\ta token reads\tsends\ta round reads\tsends\texchanges\t"}
	for i, r := range plan.Ranks {
		lines = append(lines, fmt.Sprintf("%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t", i, r.Stage, size(r.Weights), size(r.States), size(r.CacheTokenBytes),
			size(s.read(r.Plain)), size(r.Plain.Sent), size(s.read(r.Round)), size(r.Round.Sent), r.Round.Exchanges))
	}
	lines = append(lines, "", fmt.Sprintf("A token is one pass without the draft. A round drafts and checks %d proposals. Both read %d tokens of context.", plan.DraftTokens, s.context))
	if len(plan.Ranks) > 1 {
		lines = append(lines, "A rank sends bytes to the others, in so many exchanges a round.")
	}
	if plan.CacheTokens > 0 {
		lines = append(lines, fmt.Sprintf("The cache holds %d tokens, and the longest context is %d.", plan.CacheTokens, plan.MaxContext))
		if wanted := model.Options.MaxContext; wanted > plan.MaxContext {
			lines = append(lines, fmt.Sprintf("That is less than the %d of -max-context. Try -cache-type fp8, or more stages.", wanted))
		}
		if len(memory) > 0 && model.Options.CacheSize == 0 {
			lines = append(lines, "What the weights, any recurrent states and the cache leave free is kept for the work of a pass.")
		}
	}
	if s.memory > 0 {
		lines = append(lines, fmt.Sprintf("One request can reach at most %.1f tokens a second plain, or %.1f rounds a second with the draft.",
			1/s.seconds(plan.Ranks, column(plan.Ranks, plain)), 1/s.seconds(plan.Ranks, column(plan.Ranks, round))))
	}
	if len(plan.Rounds) > 0 {
		lines = append(append(lines, ""), roundLines(plan, s)...)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	if _, err := fmt.Fprintln(table, strings.Join(lines, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

func size(bytes int64) string {
	value, units := float64(bytes), []string{"B", "kB", "MB", "GB", "TB"}
	for ; value >= 1000 && len(units) > 1; units = units[1:] {
		value /= 1000
	}
	return fmt.Sprintf("%.4g %s", value, units[0])
}
