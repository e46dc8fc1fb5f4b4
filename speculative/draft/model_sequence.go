package draft

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

type modelSequence struct {
	model     *Model // nil once closed
	small     speculative.Sequence
	opts      speculative.SequenceOptions // small's
	started   bool                        // by the first query
	observed  int                         // tokens of the text that the target has committed
	committed int                         // those that small has
	tentative []int                       // those that it has run after them
	parents   []int                       // of those
	memory    memory
}

// open replaces s.small with a sequence that has as much of the prompt as can be restored now.
func (s *modelSequence) open(ctx context.Context) error {
	if err := s.release(); err != nil {
		return err
	}
	small, reused, err := s.model.small.Open(ctx, s.opts)
	if err != nil {
		return err
	}
	if s.small, s.committed = small, reused; small == nil || reused < 0 || reused > s.opts.MaxReused {
		_ = s.release() // the broken contract is the error to report
		return fault.Errorf(speculative.ErrInvalid, "the draft model opened no sequence, or reused %d tokens with a limit of %d", reused, s.opts.MaxReused)
	}
	return nil
}

// Observe runs nothing. The tokens wait for the next query, which holds them.
func (s *modelSequence) Observe(_ context.Context, seen speculative.Observation) error {
	if s.model == nil {
		return fault.Errorf(speculative.ErrInvalid, "the sequence is closed")
	}
	s.observed += len(seen.Tokens)
	return nil
}

// Deferred implements [speculative.LazySequence].
func (s *modelSequence) Deferred() int {
	if s.started {
		return 0
	}
	return s.observed - s.committed
}

// start runs the prompt in its own passes if the small model keeps prefixes, so that the prompt can be reused even if
// no query follows this one.
func (s *modelSequence) start(ctx context.Context, text []int) error {
	if s.started = true; s.committed < s.opts.MaxReused { // another sequence may have run those by now
		if err := s.open(ctx); err != nil {
			return err
		}
	}
	end := min(len(s.opts.Prompt), len(text)-1)
	if !s.model.info.PrefixReuse || end <= s.committed {
		return nil
	}
	tokens := s.opts.Prompt[s.committed:end]
	last := (len(tokens) - 1) / cache.DraftPassTokens * cache.DraftPassTokens
	if err := s.run(ctx, tokens[:last]); err != nil {
		return err
	}
	return s.endPrompt(ctx, tokens[last:])
}

// endPrompt asks for logits, since a target offers a prefix for reuse only once those have
// shown it to be finite. A pick shows that without copying them from a device.
func (s *modelSequence) endPrompt(ctx context.Context, tokens []int) error {
	var greedy speculative.PickRule
	m, step := s.model, s.step(tokens, 1)
	step.Picks, step.Settled = []speculative.PickRule{greedy}, len(tokens)
	result := m.forward(ctx, []speculative.Step{step})[0]
	if picked, ok := result.Logits.(speculative.PickedRows); !ok || result.Err != nil || picked.Picked(0) < 0 {
		if err := m.read(ctx, result, 0); err != nil {
			return err
		}
		if _, err := greedy.Pick(m.row); err != nil {
			return err
		}
	}
	return s.commit(ctx, speculative.Chain(0, len(tokens)))
}

// run commits settled tokens without asking for logits.
func (s *modelSequence) run(ctx context.Context, tokens []int) error {
	for chunk := range slices.Chunk(tokens, cache.DraftPassTokens) {
		if err := s.model.forward(ctx, []speculative.Step{s.step(chunk, 0)})[0].Err; err != nil {
			return err
		}
		if err := s.commit(ctx, speculative.Chain(0, len(chunk))); err != nil {
			return err
		}
	}
	return nil
}

// step returns the step that runs text after a commit. A last token with logits may be run again.
func (s *modelSequence) step(tokens []int, outputs int) speculative.Step {
	step := s.branch(tokens, speculative.Chain(speculative.Root, len(tokens)), outputs)
	step.Settled = len(tokens) - outputs
	return step
}

// branch adds tentative tokens, and returns the step that runs them.
func (s *modelSequence) branch(tokens, parents []int, outputs int) speculative.Step {
	s.tentative, s.parents = append(s.tentative, tokens...), append(s.parents, parents...)
	return speculative.Step{Sequence: s.small, Tokens: tokens, Parents: parents, Outputs: outputs}
}

// find returns the path of tentative tokens that matches the longest prefix of text. Children come after their
// parents.
func (s *modelSequence) find(text []int) (path []int) {
	last := speculative.Root
	for i, token := range s.tentative {
		if len(path) < len(text) && s.parents[i] == last && token == text[len(path)] {
			path, last = append(path, i), i
		}
	}
	return path
}

// commit keeps a path of tentative tokens and drops the others.
func (s *modelSequence) commit(ctx context.Context, path []int) error {
	if len(s.tentative) == 0 {
		return nil
	}
	s.committed, s.tentative, s.parents = s.committed+len(path), s.tentative[:0], s.parents[:0]
	return s.small.Commit(ctx, path)
}

func (s *modelSequence) Close() error {
	s.model = nil
	return s.release()
}

func (s *modelSequence) release() error {
	small := s.small
	if s.small = nil; small == nil {
		return nil
	}
	return small.Close()
}
