package spectest

import (
	"context"
	"fmt"

	"github.com/eaglet/eaglet/speculative"
)

// Script is a [speculative.Draft] that knows the answers. It proposes the rest of
// the first of its texts that begins with the query's, and nothing if none does.
type Script struct {
	// Texts each hold a prompt and then its output, as decoding without a draft gives it.
	Texts [][]int
	// Spoil, if set, says whether to guess wrongly at an index of a text.
	Spoil func(position int) bool
	// Branch puts a wrong sibling before each guess, where the query allows trees
	// and the budget has room, so that accepted tokens are not adjacent.
	Branch bool
}

// Info implements [speculative.Draft].
func (Script) Info() speculative.DraftInfo { return speculative.DraftInfo{} }

// Open implements [speculative.Draft].
func (s Script) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	return speculative.DraftFunc(s.propose).Open(ctx, opts)
}

// Propose implements [speculative.Draft].
func (s Script) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	return speculative.DraftFunc(s.propose).Propose(ctx, queries)
}

func (s Script) propose(_ context.Context, query speculative.Query) speculative.Proposal {
	var p speculative.Proposal
	text, parent := s.textOf(query.Tokens), speculative.Root
	for position := len(query.Tokens); position < len(text) && len(p.Tokens) < query.Budget; position++ {
		guess := text[position]
		if s.Branch && query.Trees && len(p.Tokens)+2 <= query.Budget {
			p.Tokens, p.Parents = append(p.Tokens, otherThan(guess)), append(p.Parents, parent)
		}
		if s.Spoil != nil && s.Spoil(position) {
			guess = otherThan(guess)
		}
		p.Tokens, p.Parents = append(p.Tokens, guess), append(p.Parents, parent)
		parent = len(p.Tokens) - 1
	}
	return p
}

func (s Script) textOf(start []int) []int {
	for _, text := range s.Texts {
		if commonPrefix(text, start) == len(start) {
			return text
		}
	}
	return nil
}

// otherThan returns a different token that is in any vocabulary of two or more.
func otherThan(token int) int {
	if token == 0 {
		return 1
	}
	return token - 1
}

// Random is a [speculative.Draft] that fills its budget with tokens that depend
// only on the seed and the text.
type Random struct {
	// Vocabulary is the target's. It is required.
	Vocabulary int
	// Seed selects the guesses.
	Seed uint64
	// Branch gives each token a random parent, where the query allows trees.
	Branch bool
}

// Info implements [speculative.Draft].
func (r Random) Info() speculative.DraftInfo { return speculative.DraftInfo{Vocabulary: r.Vocabulary} }

// Open implements [speculative.Draft].
func (r Random) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	return speculative.DraftFunc(r.propose).Open(ctx, opts)
}

// Propose implements [speculative.Draft].
func (r Random) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	return speculative.DraftFunc(r.propose).Propose(ctx, queries)
}

func (r Random) propose(_ context.Context, query speculative.Query) speculative.Proposal {
	if r.Vocabulary <= 0 {
		return speculative.Proposal{Err: fmt.Errorf("%w: a Random draft has a vocabulary of %d", speculative.ErrInvalid, r.Vocabulary)}
	}
	var p speculative.Proposal
	hash := hashText(r.Seed, query.Tokens)
	for node := range query.Budget {
		parent := node - 1
		if r.Branch && query.Trees {
			parent = below(extend(hash, -node-1), node+1) - 1
		}
		p.Tokens, p.Parents = append(p.Tokens, below(extend(hash, node), r.Vocabulary)), append(p.Parents, parent)
	}
	return p
}
