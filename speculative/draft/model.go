package draft

import (
	"cmp"
	"context"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

// ModelOptions configures a [Model].
type ModelOptions struct {
	// Vocabulary is the target's, for a pair that pads one tokenizer to different
	// sizes. The default is the small model's own.
	Vocabulary int
	// OnDevice is for a small model that chooses tokens on its device. Its logits are then not copied to the host to
	// rank guesses, and every proposal is a chain that fills the budget.
	OnDevice bool

	_ [0]func() // no ==, so that fields of any type can be added
}

// Model drafts with a smaller model that has the target's tokenizer. For a query with [speculative.Prices], it stops
// when it is unsure, and proposes a tree of its likeliest guesses and of what the earlier text suggests.
//
// A chain of K tokens takes K passes, which a batch shares. The first pass also runs any text that the small model
// has not seen. So the prompt is run with the first proposal, which delays that round for the whole batch and counts
// in [speculative.Stats.DecodeTime]. A request that never speculates does not run the small model at all.
type Model struct {
	small       speculative.Target
	info        speculative.TargetInfo
	vocabulary  int
	priced      bool
	calibration calibration
	row         []float32
}

// NewModel returns a draft that runs small. The caller still owns small, and must close it.
func NewModel(small speculative.Target, opts ModelOptions) (*Model, error) {
	if small == nil {
		return nil, fault.Errorf(speculative.ErrInvalid, "there is no draft model")
	}
	info := small.Info()
	switch {
	case info.Vocabulary <= 0 || info.MaxContext <= 0:
		return nil, fault.Errorf(speculative.ErrInvalid, "the draft model has a vocabulary of %d and a context of %d", info.Vocabulary, info.MaxContext)
	case opts.Vocabulary < 0:
		return nil, fault.Errorf(speculative.ErrInvalid, "the vocabulary is %d; it must not be negative", opts.Vocabulary)
	}
	return &Model{
		small: small, info: info, vocabulary: cmp.Or(opts.Vocabulary, info.Vocabulary), priced: !opts.OnDevice,
		row: make([]float32, info.Vocabulary), calibration: calibration{wholeModel: true},
	}, nil
}

// Info implements [speculative.Draft].
func (m *Model) Info() speculative.DraftInfo {
	return speculative.DraftInfo{Vocabulary: m.vocabulary, MaxContext: m.info.MaxContext, Weighs: m.priced}
}

// Open implements [speculative.Draft]. It never lowers the reuse limit: what the
// small model cannot restore, it runs with the first proposal.
func (m *Model) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if err := (speculative.SequenceOptions{Prompt: opts.Prompt, MaxReused: opts.MaxReused}).Check(m.info); err != nil {
		return nil, 0, err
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

// A modelChain is one query's proposal while it is being built.
type modelChain struct {
	seq   *modelSequence
	input []int // the end of the text, which the first pass runs
	begun bool
	growth
}

// Propose implements [speculative.Draft].
func (m *Model) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	chains := make([]*modelChain, len(queries))
	for i, query := range queries {
		chains[i] = &modelChain{growth: growth{query: query, proposal: &proposals[i], skips: true}}
		proposals[i].Err = m.begin(ctx, chains[i])
	}
	for {
		if chains = slices.DeleteFunc(chains, (*modelChain).finish); len(chains) == 0 {
			return proposals
		}
		steps := make([]speculative.Step, len(chains))
		for i, c := range chains {
			steps[i] = m.nextStep(c)
			if rule, ok := c.rule(); ok {
				steps[i].Picks = []speculative.PickRule{rule}
			}
		}
		for i, result := range m.forward(ctx, steps) {
			chains[i].proposal.Err = m.draw(ctx, chains[i], steps[i], result)
		}
	}
}

func (m *Model) nextStep(c *modelChain) speculative.Step {
	tokens, parents := m.known(c.tokens), slices.Clone(c.parents)
	for i := range parents {
		parents[i] += len(c.input)
	}
	if c.begun {
		return c.seq.branch(tokens, parents, c.outputs)
	}
	step := c.seq.branch(slices.Concat(c.input, tokens), append(speculative.Chain(speculative.Root, len(c.input)), parents...), c.outputs)
	c.begun, step.Settled = true, len(c.input)-1
	return step
}

// begin brings a chain's sequence to within one pass of the query's text.
func (m *Model) begin(ctx context.Context, c *modelChain) error {
	seq, ok := c.query.Sequence.(*modelSequence)
	if !ok || seq.model != m || seq.small == nil || len(c.query.Tokens) <= max(seq.committed, seq.opts.MaxReused) || c.query.Sampler == nil {
		return fault.Errorf(speculative.ErrInvalid, "the query has no sampler, or does not continue an open sequence of this draft")
	}
	if !seq.started {
		if err := seq.start(ctx, c.query.Tokens); err != nil {
			return err
		}
	}
	c.startTree(&seq.memory, &m.calibration, m.info.Trees)
	unseen := m.known(c.query.Tokens[seq.committed:])
	// The last token runs even if it already has, since its logits are gone.
	kept := seq.find(unseen[:len(unseen)-1])
	if err := seq.commit(ctx, kept); err != nil {
		return err
	}
	unseen = unseen[len(kept):]
	backlog := (len(unseen) - 1) / cache.DraftPassTokens * cache.DraftPassTokens
	c.seq, c.input = seq, unseen[backlog:]
	return seq.run(ctx, unseen[:backlog])
}

// draw adds what a pass yields to its proposal.
func (m *Model) draw(ctx context.Context, c *modelChain, step speculative.Step, result speculative.Result) error {
	if picked, ok := result.Logits.(speculative.PickedRows); ok && result.Err == nil && len(step.Picks) > 0 {
		// Padding that the target lacks may win, and then the row must be read.
		if token := picked.Picked(0); token >= 0 && token < m.vocabulary {
			c.add(token, nil)
			return nil
		}
	}
	for output := range step.Outputs {
		if err := m.read(ctx, result, output); err != nil {
			return err
		}
		if err := c.draw(output, m.row, nil); err != nil {
			return err
		}
	}
	return nil
}

// read fills m.row with the logits of one of a pass's outputs.
func (m *Model) read(ctx context.Context, result speculative.Result, output int) error {
	if result.Err != nil {
		return result.Err
	}
	if result.Logits == nil {
		return fault.Errorf(speculative.ErrInvalid, "the draft model returned no logits")
	}
	return result.Logits.Read(ctx, output, m.row)
}

func (m *Model) forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	results := m.small.Forward(ctx, steps)
	if len(results) != len(steps) {
		err := fault.Errorf(speculative.ErrInvalid, "the draft model returned %d results for %d steps", len(results), len(steps))
		return slices.Repeat([]speculative.Result{{Err: err}}, len(steps))
	}
	return results
}
