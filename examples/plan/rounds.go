package main

import (
	"fmt"

	"github.com/eaglet/eaglet/speculative/engine"
)

// A breakEven is how well a draft must guess for its rounds to be as fast as plain decoding.
type breakEven struct {
	DraftTokens int
	// AccLen is the tokens that a round must yield. It equals the round's time divided by that of a plain pass.
	AccLen float64
	// Acceptance is the chance that each proposal must have, once those before it were accepted.
	// It is above 1 if even a perfect draft is too slow.
	Acceptance float64
}

func breakEvens(plan *engine.Plan, s speeds) (all []breakEven) {
	for _, round := range plan.Rounds {
		accLen := (s.seconds(plan.Ranks, round.Draft) + s.seconds(plan.Ranks, round.Verify)) / s.seconds(plan.Ranks, column(plan.Ranks, plain))
		all = append(all, breakEven{round.DraftTokens, accLen, acceptanceFor(accLen, round.DraftTokens)})
	}
	return all
}

// acceptanceFor solves 1 + a + … + a^proposals = accLen by bisection.
func acceptanceFor(accLen float64, proposals int) float64 {
	const precision = 1e-6
	low, high := 0.0, accLen
	for high-low > precision {
		a, tokens := (low+high)/2, 1.0
		for range proposals {
			tokens = 1 + a*tokens
		}
		if tokens < accLen {
			low = a
		} else {
			high = a
		}
	}
	return low
}

// roundLines tabulates the rounds, with the bytes of all ranks together.
func roundLines(plan *engine.Plan, s speeds) []string {
	lines := []string{"proposals\tthe draft reads\tthe model reads\tbreaks even at AccLen\tor acceptance\t"}
	for i, even := range breakEvens(plan, s) {
		acceptance := fmt.Sprintf("%.0f%%", 100*even.Acceptance)
		if even.Acceptance > 1 {
			acceptance = "never"
		}
		lines = append(lines, fmt.Sprintf("%d\t%s\t%s\t%.2f\t%s\t",
			even.DraftTokens, size(s.read(plan.Rounds[i].Draft...)), size(s.read(plan.Rounds[i].Verify...)), even.AccLen, acceptance))
	}
	return append(lines, "", "AccLen is the mean number of tokens that a round yields. The break-even counts memory traffic, and any link",
		"costs that were given. It leaves out arithmetic, which matters on a processor, so measure it with bench.")
}
