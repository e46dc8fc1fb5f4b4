package cli

import (
	"fmt"
	"os"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// Speed returns the tokens a second after the first token, or 0 if there were none.
func Speed(stats speculative.Stats) float64 {
	if stats.DecodeTime == 0 {
		return 0
	}
	return float64(stats.Rounds+stats.Accepted) / stats.DecodeTime.Seconds()
}

// PrintSummary ends a streamed answer, with its figures on standard error.
func PrintSummary(s *engine.Summary) {
	fmt.Println()
	fmt.Fprintf(os.Stderr, "\nprompt: %d tokens in %.2f s; output: %d tokens, %.1f tokens/s, AccLen %.2f\n",
		len(s.Prompt), s.Stats.PrefillTime.Seconds(), 1+s.Stats.Rounds+s.Stats.Accepted, Speed(s.Stats), s.Stats.AccLen())
}
