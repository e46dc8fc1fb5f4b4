package speculative

// A PickRule fully specifies how to choose one token from a row of logits, so that a target can choose on its device
// and send back only the token.
//
// Let best be the largest logit. At a Temperature of 0, the first token with that logit wins. Otherwise a logit x has
// the weight exp((x − best)/Temperature), and three filters apply in the order of the fields, each keeping or
// dropping equal logits together. Of the tokens that are kept, the winner has the largest (x − best)/Temperature +
// noise, where
//
//	h = Key + token·0x9e3779b97f4a7c15     (all modulo 2⁶⁴)
//	h = (h ^ h>>30) · 0xbf58476d1ce4e5b9
//	h = (h ^ h>>27) · 0x94d049bb133111eb
//	h = h ^ h>>31
//	noise = −ln(−ln(1 − (h>>12 + ½)/2⁵²))
//
// A logit of −∞ never wins. A row with NaN or +∞, or with nothing but −∞, has no winner.
type PickRule struct {
	// Temperature is as in [Sampling].
	Temperature float64
	// TopK keeps the logits that reach the TopK-th largest. 0 keeps all.
	TopK int
	// TopP keeps the fewest largest logits that have at least that share of the weight
	// that TopK left; 0 and 1 keep all. MinP keeps those that weigh at least MinP.
	TopP, MinP float64
	// Key determines the noise. The decoder derives it from the seed and the position.
	Key uint64
}

// Pick applies the rule on the host, with logits[i] for token i. A row that has no
// winner gives [ErrNotFinite].
func (r PickRule) Pick(logits []float32) (int, error) {
	if err := r.check(); err != nil {
		return 0, err
	}
	dist, err := newDistribution(logits, nil, r.sampling())
	if err != nil {
		return 0, err
	}
	return dist.pick(r.Key), nil
}

func (r PickRule) sampling() Sampling {
	return Sampling{Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP}
}

func (r PickRule) check() error { return r.sampling().checkRanges() }

// PickedRows are logits together with the tokens that [Step.Picks] chose from them. A target that returns them must
// do so for every step that has rules, whatever else is in the pass. Otherwise the output could depend on the batch,
// since the device and the host may round a near tie differently.
type PickedRows interface {
	Rows
	// Picked returns the token that a row's rule chose, or -1 if the row has no winner.
	Picked(row int) int
}
