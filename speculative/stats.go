package speculative

import "time"

// Stats counts a generation's work, with vLLM's definitions. Only tokens that were emitted count as accepted, so an
// output has 1 + Rounds + Accepted tokens.
type Stats struct {
	// Reused is the number of prompt tokens that were restored instead of run.
	Reused int
	// Rounds is the number of target passes after prefill, and DraftRounds the
	// number of those that had a proposal.
	Rounds, DraftRounds int
	// Drafted is the number of proposed tokens, and Accepted the number of those that were accepted. Both include
	// tokens copied from a prediction or another text.
	Drafted, Accepted int
	// AcceptedAt[i] is the number of rounds that accepted more than i tokens.
	AcceptedAt []int
	// PrefillTime is the time spent in rounds up to the first token, and DecodeTime the
	// time spent in those after it. Both include the draft. Running the text again
	// after [Generation.Pause] counts as prefill.
	PrefillTime, DecodeTime time.Duration
}

// AccLen is the acceptance length, which is the mean number of tokens that a round emits: 1 + Accepted/Rounds. Rounds
// without a proposal count too.
func (s Stats) AccLen() float64 { return 1 + ratio(s.Accepted, s.Rounds) }

// AccRate is the share of proposed tokens that was accepted.
func (s Stats) AccRate() float64 { return ratio(s.Accepted, s.Drafted) }

// PositionRates returns, for each i, the share of rounds that accepted more than
// i tokens. The rates are not conditional, and sum to AccLen − 1.
func (s Stats) PositionRates() []float64 {
	rates := make([]float64, len(s.AcceptedAt))
	for i, count := range s.AcceptedAt {
		rates[i] = ratio(count, s.Rounds)
	}
	return rates
}

// Add adds other's counts and times to s.
func (s *Stats) Add(other Stats) {
	s.Reused += other.Reused
	s.Rounds += other.Rounds
	s.DraftRounds += other.DraftRounds
	s.Drafted += other.Drafted
	s.Accepted += other.Accepted
	s.PrefillTime += other.PrefillTime
	s.DecodeTime += other.DecodeTime
	sum := make([]int, max(len(s.AcceptedAt), len(other.AcceptedAt)))
	copy(sum, s.AcceptedAt)
	for i, count := range other.AcceptedAt {
		sum[i] += count
	}
	s.AcceptedAt = sum
}

// roundStats describes one round in which the target accepted some of a proposal.
func roundStats(proposal Proposal, accepted int) Stats {
	s := Stats{
		Rounds: 1, DraftRounds: min(len(proposal.Tokens), 1),
		Drafted: len(proposal.Tokens), Accepted: accepted, AcceptedAt: make([]int, proposal.depth()),
	}
	for i := range accepted {
		s.AcceptedAt[i] = 1
	}
	return s
}

func ratio(a, b int) float64 {
	if b == 0 {
		return 0
	}
	return float64(a) / float64(b)
}
