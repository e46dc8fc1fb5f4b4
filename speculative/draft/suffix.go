package draft

import (
	"cmp"
	"context"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
)

// SuffixOptions configures a [Suffix]. The zero value suits most text.
type SuffixOptions struct {
	// MinMatch is the fewest tokens that must match for a proposal. The default is 2.
	MinMatch int

	_ [0]func() // no ==, so that fields of any type can be added
}

// Suffix is a draft without weights, for any target. It finds the longest suffix of the text that also occurs
// earlier, and proposes what followed its most recent occurrence. It helps if the output quotes the prompt or itself.
// The work in a round does not grow with the length of the text.
//
// A short match is weak evidence, so a match of n tokens gives at most n−1 proposed tokens, or one if n is 1.
type Suffix struct{ minMatch int }

// NewSuffix returns a suffix draft.
func NewSuffix(opts SuffixOptions) (*Suffix, error) {
	if opts.MinMatch < 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "the minimum match is %d; it must not be negative", opts.MinMatch)
	}
	return &Suffix{minMatch: cmp.Or(opts.MinMatch, 2)}, nil
}

// Info implements [speculative.Draft].
func (*Suffix) Info() speculative.DraftInfo { return speculative.DraftInfo{Heuristic: true} }

// Open implements [speculative.Draft]. It indexes the prompt.
func (*Suffix) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	index := newSuffixIndex()
	index.update(opts.Prompt)
	return &suffixSequence{index}, opts.MaxReused, nil
}

// Propose implements [speculative.Draft].
func (s *Suffix) Propose(_ context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	for i, query := range queries {
		proposals[i] = s.propose(query)
	}
	return proposals
}

func (s *Suffix) propose(query speculative.Query) speculative.Proposal {
	seq, ok := query.Sequence.(*suffixSequence)
	if !ok || seq.index == nil || len(query.Tokens) < seq.index.length() {
		return speculative.Proposal{Err: fault.Errorf(speculative.ErrInvalid, "the query does not continue an open sequence of this draft")}
	}
	seq.index.update(query.Tokens)
	match, end := seq.index.longestMatch()
	if match < max(s.minMatch, 1) {
		return speculative.Proposal{}
	}
	// If the proposal is longer than what followed the match, the text is repeating itself, so wrap around.
	followed := query.Tokens[end:]
	var tokens []int
	for i := range min(query.Budget, max(match-1, 1)) {
		tokens = append(tokens, followed[i%len(followed)])
	}
	return speculative.Proposal{Tokens: tokens}
}

type suffixSequence struct{ index *suffixIndex }

// Observe has nothing to do, since a query holds the text.
func (*suffixSequence) Observe(context.Context, speculative.Observation) error { return nil }

func (s *suffixSequence) Close() error {
	s.index = nil
	return nil
}
