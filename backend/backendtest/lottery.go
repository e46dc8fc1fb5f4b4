package backendtest

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// A lottery is the reference for one row of Pick. It sorts, and shares no code with package speculative.
type lottery struct {
	backend.PickRule
	logits []float32
	tokens []int
}

// noise returns the standard Gumbel noise of a column's token, by SplitMix64.
func (l lottery) noise(col int) float64 {
	x := l.Key + uint64(l.tokens[col])*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	x ^= x >> 31
	return -math.Log(-math.Log1p(-(float64(x>>12) + 0.5) * 0x1p-52))
}

// ranking returns the columns that are not banned, best first and equals in order.
// It is empty if nothing can be picked.
func (l lottery) ranking() (cols []int) {
	for col, logit := range l.logits {
		if !(logit <= math.MaxFloat32) {
			return nil
		}
		if logit >= -math.MaxFloat32 {
			cols = append(cols, col)
		}
	}
	slices.SortFunc(cols, func(a, b int) int { return cmp.Or(cmp.Compare(l.logits[b], l.logits[a]), a-b) })
	return cols
}

// kept returns how much of a ranking passes the filters, if float32 errs as far as it
// can towards keeping less (lean is -1) or more (lean is 1).
func (l lottery) kept(ranking []int, lean float64) int {
	if l.Temperature == 0 {
		return 1
	}
	logit := func(rank int) float64 { return float64(l.logits[ranking[rank]]) }
	withTies := func(count int) int {
		for count < len(ranking) && logit(count) == logit(count-1) {
			count++
		}
		return count
	}
	count := len(ranking)
	if l.TopK > 0 {
		count = withTies(min(count, l.TopK))
	}
	if l.TopP > 0 && l.TopP < 1 {
		masses, total := make([]float64, count), 0.0
		for rank := range masses {
			total += math.Exp((logit(rank) - logit(0)) / l.Temperature)
			masses[rank] = total
		}
		// This is the worst case for both sums. The mean exponent, by weight, is under ln(count).
		slack := 2 * (float64(count)*reference.Roundoff + 2*reference.ExpError(math.Log(float64(count))))
		reached, _ := slices.BinarySearch(masses, l.TopP*total*(1+lean*slack))
		count = withTies(min(count, reached+1))
	}
	if l.MinP > 0 {
		drop := l.Temperature * math.Log(l.MinP)
		least := logit(0) + drop - lean*2*reference.Roundoff*(math.Abs(logit(0))-drop)
		for count > withTies(1) && logit(count-1) < least {
			count--
		}
	}
	return count
}

// winner returns the token that wins among some columns, of which the first is the best.
func (l lottery) winner(cols []int) int {
	if len(cols) == 1 { // as at temperature 0
		return l.tokens[cols[0]]
	}
	winner, top := cols[0], math.Inf(-1)
	for _, col := range cols {
		if score := (float64(l.logits[col])-float64(l.logits[cols[0]]))/l.Temperature + l.noise(col); score > top {
			winner, top = col, score
		}
	}
	return l.tokens[winner]
}

// draw returns the token to pick, or false if float32 rounding would decide that.
func (l lottery) draw() (token int, certain bool) {
	ranking := l.ranking()
	if len(ranking) == 0 {
		return -1, true
	}
	token = l.winner(ranking[:l.kept(ranking, -1)])
	return token, token == l.winner(ranking[:l.kept(ranking, 1)])
}

// rig swaps two logits so that the luckiest token is the last one kept, or the first one
// dropped. In a row that is nearly flat, a filter that is off by one then changes the pick.
func (l lottery) rig(keep bool) {
	ranking := l.ranking()
	if len(ranking) == 0 {
		return
	}
	luckiest, most := 0, math.Inf(-1)
	for col := range l.logits {
		if noise := l.noise(col); noise > most {
			luckiest, most = col, noise
		}
	}
	edge := ranking[min(l.kept(ranking, 1), len(ranking)-1)]
	if keep {
		edge = ranking[l.kept(ranking, -1)-1]
	}
	l.logits[luckiest], l.logits[edge] = l.logits[edge], l.logits[luckiest]
}
