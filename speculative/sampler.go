package speculative

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
)

// A Sampler applies one generation's [Sampling] and [Mask] at any position of a round, taking into account the tokens
// before that position. The target and the draft share it. A draft gets it in [Query.Sampler].
type Sampler struct {
	settings Sampling // whose Bias is filled in only when it is asked for
	// bias has a value for each token, so that its cost does not depend on how many are set. It is nil without any.
	bias       []float32
	vocabulary int
	// independent is set when the verifier judges proposals by their
	// probabilities, which is exact only if they were drawn with fresh noise.
	independent bool
	// ownSeed keys the draft's fresh noise and the verifier's random numbers.
	ownSeed uint64
	// queued is set for a round whose guesses stay on a device, where a grammar cannot constrain them.
	queued    bool
	endTokens []int
	endsFrom  int // the length of text from which an end token may follow; 0 without MinTokens

	length  int         // settled tokens, the prompt included
	counts  map[int]int // each settled token's occurrences in the output; nil without penalties
	mask    *maskCursor // nil without one
	draws   uint64      // independent draws so far
	row     []float32
	guesses []Guess
}

func newSampler(settings Sampling, vocabulary int, prompt []int, independent bool) *Sampler {
	s := &Sampler{settings: settings, vocabulary: vocabulary, independent: independent, ownSeed: settings.Seed, length: len(prompt)}
	if s.settings.Bias = nil; len(settings.Bias) > 0 {
		s.bias = make([]float32, vocabulary)
		for token, bias := range settings.Bias {
			s.bias[token] = bias
		}
	}
	if settings.penalizes() {
		s.counts = make(map[int]int)
		for _, token := range prompt {
			s.counts[token] = 0
		}
	}
	return s
}

// Settings returns the generation's settings. Their Bias is read-only.
func (s *Sampler) Settings() Sampling {
	if s == nil {
		return Sampling{}
	}
	if s.bias != nil && s.settings.Bias == nil {
		s.settings.Bias = map[int]float32{}
		for token, bias := range s.bias {
			if bias != 0 {
				s.settings.Bias[token] = bias
			}
		}
	}
	return s.settings
}

// Draw chooses the draft's guess for the token after the query's text followed by path. The path holds the token ids
// proposed so far, not their indices.
//
// logits[i] belongs to the target's token ids[i]. If ids is nil, it belongs to token i, and logits beyond the
// target's vocabulary are ignored. With the default verifier, Draw uses the same random numbers as the target will,
// which makes the two agree more often. Put the returned probabilities in the [Proposal]. They are nil unless the
// verifier needs them.
func (s *Sampler) Draw(logits []float32, ids, path []int) (token int, probabilities []float64, err error) {
	dist, ok, err := s.draftDistribution(logits, ids, path)
	if !ok { // if there is no error, every token that the draft knows is banned, so any guess will be rejected
		return 0, nil, err
	}
	if !s.independent || s.settings.Temperature == 0 {
		return dist.pick(s.sharedKey(path)), nil, nil
	}
	s.draws++
	return dist.pick(noiseKey(s.ownSeed, draftStream, s.draws)), dist.probabilities(s.vocabulary), nil
}

// draftDistribution is not ok after an error, or if the settings ban all that the draft knows.
func (s *Sampler) draftDistribution(logits []float32, ids, path []int) (dist distribution, ok bool, err error) {
	if s == nil || s.vocabulary == 0 {
		return dist, false, invalidf("the sampler did not come from a Decoder")
	}
	if ids == nil {
		logits = logits[:min(len(logits), s.vocabulary)]
	} else if len(ids) != len(logits) {
		return dist, false, invalidf("%d logits come with %d token ids", len(logits), len(ids))
	}
	if err := cmp.Or(checkTokens("draft", ids, s.vocabulary), checkTokens("path", path, s.vocabulary)); err != nil {
		return dist, false, err
	}
	masked := !s.isFree(path)
	if masked && s.mask.grammar != nil {
		// Forget any fault of the grammar here. It counts only if the target's own choice meets it too.
		defer func(known []deadEnd) { s.mask.deadEnds = known }(s.mask.deadEnds)
	}
	if dist, err = s.distribution(logits, ids, path, masked); err != nil || masked || s.adjusts() {
		_, fault := argmax(logits) // report only a fault in the draft's own logits, not one that the settings caused
		return dist, err == nil && fault == nil, fault
	}
	return dist, true, nil
}

// Rule returns the choice that Draw would make after the query's text followed by path, as a rule that a draft can
// apply on its device. There is no rule if the request has a bias, penalties or MinTokens, if its mask constrains
// that position, or if the verifier reads probabilities.
func (s *Sampler) Rule(path []int) (rule PickRule, ok bool) {
	if s == nil || !s.hasRules() || !s.queued && !s.isFree(path) {
		return PickRule{}, false
	}
	return s.rule(path), true
}

func (s *Sampler) rule(path []int) PickRule {
	settings := s.settings
	return PickRule{Temperature: settings.Temperature, TopK: settings.TopK, TopP: settings.TopP, MinP: settings.MinP, Key: s.sharedKey(path)}
}

// hasRules reports whether a [PickRule] can express the choice that is made before any grammar is consulted.
func (s *Sampler) hasRules() bool {
	return !s.independent && !s.adjusts() && (s.mask == nil || s.mask.grammar != nil)
}

func (s *Sampler) adjusts() bool { return s.counts != nil || s.bias != nil || s.endsFrom > 0 }

// isFree reports whether there is no mask, or the mask is loose after path.
func (s *Sampler) isFree(path []int) bool { return s.mask == nil || s.mask.loose(path) }

// choosesFreely reports whether the token after path is first chosen without the mask. Banning other tokens cannot
// change an allowed winner, unless a filter such as TopP depends on those tokens.
func (s *Sampler) choosesFreely(path []int) bool {
	settings := s.settings
	filters := settings.Temperature > 0 && (settings.TopK > 0 || settings.TopP > 0 && settings.TopP < 1 || settings.MinP > 0)
	return s.mask == nil || s.mask.grammar != nil && !filters || s.mask.loose(path)
}

// rules returns a rule for the root and for each proposed token, or nil.
func (s *Sampler) rules(p Proposal) []PickRule {
	if !s.hasRules() {
		return nil
	}
	rules := make([]PickRule, 1+len(p.Tokens))
	for row := range rules {
		rules[row] = s.rule(p.tokensTo(row - 1))
	}
	return rules
}

func (s *Sampler) sharedKey(path []int) uint64 {
	return noiseKey(s.settings.Seed, sharedStream, uint64(s.length+len(path)))
}

// verifierRandom returns a generator that no draft and no other round has used.
func (s *Sampler) verifierRandom() *rand.Rand {
	key := noiseKey(s.ownSeed, verifierStream, uint64(s.length))
	return rand.New(rand.NewPCG(key, mix(key)))
}

// settle adds an emitted token to the history.
func (s *Sampler) settle(token int) error {
	s.length++
	if s.counts != nil {
		s.counts[token]++
	}
	if s.mask != nil {
		return s.mask.settle(token)
	}
	return nil
}

// distribution applies the settings to logits, and the mask if masked is set. The result is valid until the next
// call.
func (s *Sampler) distribution(logits []float32, ids, path []int, masked bool) (distribution, error) {
	if !masked && !s.adjusts() {
		return newDistribution(logits, ids, s.settings)
	}
	s.row = append(s.row[:0], logits...)
	if s.bias != nil {
		addBias(s.row, ids, s.bias)
	}
	if s.penalize(s.row, ids, s.countsAfter(path)); masked {
		s.mask.apply(s.row, ids, path)
	}
	if s.length+len(path) < s.endsFrom {
		s.banEnds(s.row, ids)
	}
	return newDistribution(s.row, ids, s.settings)
}

// banEnds bans the end tokens, unless they are all that is left, as when a grammar is complete.
func (s *Sampler) banEnds(logits []float32, ids []int) {
	var ends []int
	for _, token := range s.endTokens {
		if ids != nil {
			token = slices.Index(ids, token)
		}
		if token >= 0 && token < len(logits) {
			ends = append(ends, token)
		}
	}
	for i, logit := range logits {
		if logit >= lowestLogit && !slices.Contains(ends, i) {
			for _, end := range ends {
				logits[end] += float32(math.Inf(-1)) // adding preserves a NaN, so that it is reported
			}
			return
		}
	}
}

func (s *Sampler) countsAfter(path []int) map[int]int {
	if s.counts == nil || len(path) == 0 {
		return s.counts
	}
	counts := maps.Clone(s.counts)
	for _, token := range path {
		counts[token]++
	}
	return counts
}

// addBias adds each token's bias to its logit. Logit i belongs to token ids[i], or to token i if ids is nil.
func addBias(logits []float32, ids []int, bias []float32) {
	for i := range logits {
		if ids == nil {
			logits[i] += bias[i]
		} else {
			logits[i] += bias[ids[i]]
		}
	}
}

// penalize applies the penalties to the logits of the tokens in counts.
func (s *Sampler) penalize(logits []float32, ids []int, counts map[int]int) {
	if ids == nil {
		for token, count := range counts {
			if token < len(logits) {
				logits[token] = s.settings.penalized(logits[token], count)
			}
		}
		return
	}
	for i, token := range ids {
		if count, ok := counts[token]; ok {
			logits[i] = s.settings.penalized(logits[i], count)
		}
	}
}
