package draft

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

// ModelOptions configures a [Model].
type ModelOptions struct {
	// Vocabulary is the target's, for a pair that pads one tokenizer to different
	// sizes. The default is the small model's own.
	Vocabulary int
	// OnDevice is for a small model that picks where its logits lie. They are then never read to rank
	// guesses, and every proposal is a chain of the full budget.
	OnDevice bool

	_ [0]func() // no ==, so that fields of any type can be added
}

// Model drafts with a smaller model that has the target's tokenizer. Given prices, it stops when it
// is unsure, and makes a tree with its runners-up and with what the earlier text suggests.
//
// A chain of K tokens costs K passes, which a batch shares: the first also runs
// whatever the small model has not seen. The prompt and rounds without a proposal
// cost nothing until the next one.
type Model struct {
	small       speculative.Target
	info        speculative.TargetInfo
	vocabulary  int
	priced      bool
	calibration calibration
	row         []float32
}

// NewModel returns a draft that runs small. It does not take ownership.
func NewModel(small speculative.Target, opts ModelOptions) (*Model, error) {
	if small == nil {
		return nil, fmt.Errorf("%w: no draft model", speculative.ErrInvalid)
	}
	info := small.Info()
	switch {
	case info.Vocabulary <= 0 || info.MaxContext <= 0:
		return nil, fmt.Errorf("%w: the draft model has a vocabulary of %d and a context of %d", speculative.ErrInvalid, info.Vocabulary, info.MaxContext)
	case opts.Vocabulary < 0:
		return nil, fmt.Errorf("%w: the vocabulary is %d; it must not be negative", speculative.ErrInvalid, opts.Vocabulary)
	}
	return &Model{small: small, info: info, vocabulary: cmp.Or(opts.Vocabulary, info.Vocabulary), priced: !opts.OnDevice, row: make([]float32, info.Vocabulary)}, nil
}

// Info implements [speculative.Draft].
func (m *Model) Info() speculative.DraftInfo {
	return speculative.DraftInfo{Vocabulary: m.vocabulary, MaxContext: m.info.MaxContext, Weighs: m.priced}
}

// Open implements [speculative.Draft]. It never lowers the reuse limit: what the
// small model cannot restore, it runs with the first proposal.
func (m *Model) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if opts.MaxReused < 0 || opts.MaxReused > len(opts.Prompt) {
		return nil, 0, fmt.Errorf("%w: a reuse limit of %d for a prompt of %d", speculative.ErrInvalid, opts.MaxReused, len(opts.Prompt))
	}
	own := speculative.SequenceOptions{Prompt: m.known(opts.Prompt), CacheKey: opts.CacheKey}
	if m.info.PrefixReuse {
		own.MaxReused = opts.MaxReused
	}
	seq := &modelSequence{model: m, opts: own, observed: opts.MaxReused}
	if err := seq.open(ctx); err != nil {
		return nil, 0, err
	}
	return seq, opts.MaxReused, nil
}

// known returns a copy of tokens with 0 for each that the small model lacks.
func (m *Model) known(tokens []int) []int {
	tokens = slices.Clone(tokens)
	for i, token := range tokens {
		if token >= m.info.Vocabulary {
			tokens[i] = 0
		}
	}
	return tokens
}

// A modelChain is a proposal in the making.
type modelChain struct {
	seq   *modelSequence
	input []int // of the next pass
	growth
}

// Propose implements [speculative.Draft].
func (m *Model) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	chains := make([]*modelChain, len(queries))
	for i, query := range queries {
		chains[i] = &modelChain{growth: growth{query: query, proposal: &proposals[i]}}
		proposals[i].Err = m.begin(ctx, chains[i])
	}
	for {
		if chains = slices.DeleteFunc(chains, (*modelChain).finish); len(chains) == 0 {
			return proposals
		}
		steps := make([]speculative.Step, len(chains))
		for i, c := range chains {
			steps[i] = c.seq.step(c.input, 1)
			if rule, ok := c.rule(); ok {
				steps[i].Picks = []speculative.PickRule{rule}
			}
		}
		for i, result := range m.forward(ctx, steps) {
			c := chains[i]
			if c.proposal.Err = m.draw(ctx, c, steps[i], result); len(c.path()) > 0 {
				c.input = m.known(c.path()[len(c.path())-1:])
			}
		}
	}
}

// begin brings a chain's sequence to within one pass of the query's text.
func (m *Model) begin(ctx context.Context, c *modelChain) error {
	seq, ok := c.query.Sequence.(*modelSequence)
	if !ok || seq.model != m || seq.small == nil || len(c.query.Tokens) <= max(seq.committed, seq.opts.MaxReused) || c.query.Sampler == nil {
		return fmt.Errorf("%w: the query has no sampler, or does not continue an open sequence of this draft", speculative.ErrInvalid)
	}
	if !seq.started {
		if err := seq.start(ctx, c.query.Tokens); err != nil {
			return err
		}
	}
	c.startTree(&seq.memory, &m.calibration)
	unseen := m.known(c.query.Tokens[seq.committed:])
	// The last token runs even if it already has, since its logits are gone.
	kept := 0
	for kept < min(len(seq.tentative), len(unseen)-1) && seq.tentative[kept] == unseen[kept] {
		kept++
	}
	if err := seq.commit(ctx, kept); err != nil {
		return err
	}
	unseen = unseen[kept:]
	backlog := (len(unseen) - 1) / cache.DraftPassTokens * cache.DraftPassTokens
	c.seq, c.input = seq, unseen[backlog:]
	return seq.run(ctx, unseen[:backlog])
}

// draw adds the token that a pass yields to its chain.
func (m *Model) draw(ctx context.Context, c *modelChain, step speculative.Step, result speculative.Result) error {
	if picked, ok := result.Logits.(speculative.PickedRows); ok && result.Err == nil && len(step.Picks) > 0 {
		// Padding that the target lacks may win, and then the row must be read.
		if token := picked.Picked(0); token >= 0 && token < m.vocabulary {
			c.add(token, nil)
			return nil
		}
	}
	if err := m.read(ctx, result); err != nil {
		return err
	}
	return c.draw(m.row, nil)
}

// read fills m.row with a pass's logits.
func (m *Model) read(ctx context.Context, result speculative.Result) error {
	if result.Err != nil {
		return result.Err
	}
	if result.Logits == nil {
		return fmt.Errorf("%w: the draft model returned no logits", speculative.ErrInvalid)
	}
	return result.Logits.Read(ctx, 0, m.row)
}

func (m *Model) forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	results := m.small.Forward(ctx, steps)
	if len(results) != len(steps) {
		err := fmt.Errorf("%w: the draft model returned %d results for %d steps", speculative.ErrInvalid, len(results), len(steps))
		return slices.Repeat([]speculative.Result{{Err: err}}, len(steps))
	}
	return results
}

type modelSequence struct {
	model     *Model // nil once closed
	small     speculative.Sequence
	opts      speculative.SequenceOptions // small's
	started   bool                        // by the first query
	observed  int                         // tokens of the text that the target has committed
	committed int                         // those that small has
	tentative []int                       // those that it has run after them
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
		return fmt.Errorf("%w: the draft model opened no sequence, or reused %d tokens with a limit of %d", speculative.ErrInvalid, reused, s.opts.MaxReused)
	}
	return nil
}

// Observe runs nothing. The tokens wait for the next query, which holds them.
func (s *modelSequence) Observe(_ context.Context, seen speculative.Observation) error {
	if s.model == nil {
		return fmt.Errorf("%w: the sequence is closed", speculative.ErrInvalid)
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

// start runs the prompt by itself if it can be reused, so that it is offered even if no query follows this one.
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
		if err := m.read(ctx, result); err != nil {
			return err
		}
		if _, err := greedy.Pick(m.row); err != nil {
			return err
		}
	}
	return s.commit(ctx, len(tokens))
}

// run commits settled tokens without asking for logits.
func (s *modelSequence) run(ctx context.Context, tokens []int) error {
	for chunk := range slices.Chunk(tokens, cache.DraftPassTokens) {
		if err := s.model.forward(ctx, []speculative.Step{s.step(chunk, 0)})[0].Err; err != nil {
			return err
		}
		if err := s.commit(ctx, len(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// step adds tokens to the tentative chain, and returns the step that runs them. The
// first step after a commit has the text itself, though a last token with logits may be run again.
func (s *modelSequence) step(tokens []int, outputs int) speculative.Step {
	step := speculative.Step{Sequence: s.small, Tokens: tokens, Parents: speculative.Chain(len(s.tentative)-1, len(tokens)), Outputs: outputs}
	if len(s.tentative) == 0 {
		step.Settled = len(tokens) - outputs
	}
	s.tentative = append(s.tentative, tokens...)
	return step
}

// commit keeps the first tentative tokens and drops the others.
func (s *modelSequence) commit(ctx context.Context, kept int) error {
	if len(s.tentative) == 0 {
		return nil
	}
	s.committed, s.tentative = s.committed+kept, s.tentative[:0]
	return s.small.Commit(ctx, speculative.Chain(0, kept))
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
