package speculative

import (
	"cmp"
	"context"
)

// DraftFunc is a [Draft] that needs nothing but the text in its query. Its ctx is the query's [Query.Context].
type DraftFunc func(ctx context.Context, query Query) Proposal

// Info implements [Draft].
func (DraftFunc) Info() DraftInfo { return DraftInfo{Heuristic: true} }

// Open implements [Draft].
func (DraftFunc) Open(_ context.Context, opts SequenceOptions) (DraftSequence, int, error) {
	return stateless{}, opts.MaxReused, nil
}

// Propose implements [Draft].
func (f DraftFunc) Propose(ctx context.Context, queries []Query) []Proposal {
	proposals := make([]Proposal, len(queries))
	for i, query := range queries {
		proposals[i] = f(cmp.Or(query.Context, ctx), query)
	}
	return proposals
}

type stateless struct{}

func (stateless) Observe(context.Context, Observation) error { return nil }
func (stateless) Close() error                               { return nil }
