package backendtest

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// A sampler is the reference for one row of Pick. It sorts, and shares no code with package speculative.
type sampler struct {
	backend.PickRule
	logits []float32
	tokens []int
}

// noise returns the standard Gumbel noise of a column's token, by SplitMix64.
func (s sampler) noise(col int) float64 {
	x := s.Key + uint64(s.tokens[col])*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	x ^= x >> 31
	return -math.Log(-math.Log1p(-(float64(x>>12) + 0.5) * 0x1p-52))
}

// ranking returns the columns that are not banned, best first and equals in order.
// It is empty if nothing can be picked.
func (s sampler) ranking() (cols []int) {
	for col, logit := range s.logits {
		if !(logit <= math.MaxFloat32) {
			return nil
		}
		if logit >= -math.MaxFloat32 {
			cols = append(cols, col)
		}
	}
	slices.SortFunc(cols, func(a, b int) int { return cmp.Or(cmp.Compare(s.logits[b], s.logits[a]), a-b) })
	return cols
}

// kept returns how much of a ranking passes the filters, if float32 errs as far as it
// can towards keeping less (lean is -1) or more (lean is 1).
func (s sampler) kept(ranking []int, lean float64) int {
	if s.Temperature == 0 {
		return 1
	}
	logit := func(rank int) float64 { return float64(s.logits[ranking[rank]]) }
	withTies := func(count int) int {
		for count < len(ranking) && logit(count) == logit(count-1) {
			count++
		}
		return count
	}
	count := len(ranking)
	if s.TopK > 0 {
		count = withTies(min(count, s.TopK))
	}
	if s.TopP > 0 && s.TopP < 1 {
		masses, total := make([]float64, count), 0.0
		for rank := range masses {
			total += math.Exp((logit(rank) - logit(0)) / s.Temperature)
			masses[rank] = total
		}
		// This is the worst case for both sums. The mean exponent, by weight, is under ln(count).
		slack := 2 * (float64(count)*reference.Roundoff + 2*reference.ExpError(math.Log(float64(count))))
		reached, _ := slices.BinarySearch(masses, s.TopP*total*(1+lean*slack))
		count = withTies(min(count, reached+1))
	}
	if s.MinP > 0 {
		drop := s.Temperature * math.Log(s.MinP)
		least := logit(0) + drop - lean*2*reference.Roundoff*(math.Abs(logit(0))-drop)
		for count > withTies(1) && logit(count-1) < least {
			count--
		}
	}
	return count
}

// winner returns the token that wins among some columns, of which the first is the best.
func (s sampler) winner(cols []int) int {
	if len(cols) == 1 { // as at temperature 0
		return s.tokens[cols[0]]
	}
	winner, top := cols[0], math.Inf(-1)
	for _, col := range cols {
		if score := (float64(s.logits[col])-float64(s.logits[cols[0]]))/s.Temperature + s.noise(col); score > top {
			winner, top = col, score
		}
	}
	return s.tokens[winner]
}

// draw returns the token to pick, or false if float32 rounding would decide that.
func (s sampler) draw() (token int, certain bool) {
	ranking := s.ranking()
	if len(ranking) == 0 {
		return -1, true
	}
	token = s.winner(ranking[:s.kept(ranking, -1)])
	return token, token == s.winner(ranking[:s.kept(ranking, 1)])
}

// rig swaps two logits so that the noisiest token is the last one kept, or the first one
// dropped. In a row that is nearly flat, a filter that is off by one then changes the pick.
func (s sampler) rig(keep bool) {
	ranking := s.ranking()
	if len(ranking) == 0 {
		return
	}
	noisiest, most := 0, math.Inf(-1)
	for col := range s.logits {
		if noise := s.noise(col); noise > most {
			noisiest, most = col, noise
		}
	}
	edge := ranking[min(s.kept(ranking, 1), len(ranking)-1)]
	if keep {
		edge = ranking[s.kept(ranking, -1)-1]
	}
	s.logits[noisiest], s.logits[edge] = s.logits[edge], s.logits[noisiest]
}
