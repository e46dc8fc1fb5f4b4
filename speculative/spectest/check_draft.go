package spectest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

const (
	draftPromptLength, draftOutputLength, draftBudget = 24, 20, 4
	// The prompts that test reuse part after whole pages of any usual size.
	sharedLength, ownLength = 64, 6
)

type draftCheck struct {
	report
	draft   speculative.Draft
	target  speculative.Target
	exact   bool
	letters []int // the few tokens that the texts are made of, so that they repeat
	prompts [][]int
}

// CheckDraft tests the contract of [speculative.Draft], given a target that is correct.
//
// Proposals must be well formed, stay within the budget, and leave the output equal to decoding without a draft. They
// must depend only on the text, and not on the prefill chunks, the batch, a reused prefix, what was accepted, or
// rounds in which the draft was not asked. Proposals for a query with [speculative.Prices] are exempt from that rule.
// If the target is not BitExact, the output may differ after a near tie, and a quarter of the proposals may differ.
//
// The test texts repeat a few tokens, and a draft that proposes nothing for them fails. The check runs about 1,200
// tokens, or 1,800 if the target is not BitExact. It needs a context of 44 tokens, or 90 to test the reuse of a paged
// cache. Reuse is tested only if the target and the draft keep prefixes, so first call LimitCache on a target.Model,
// a draft.Eagle or a draft.Block.
func CheckDraft(ctx context.Context, draft speculative.Draft, target speculative.Target) error {
	if draft == nil || target == nil {
		return errors.New("no draft or no target")
	}
	c := &draftCheck{report: report{ctx: ctx}, draft: draft, target: target}
	if !c.run("info", c.prepare) {
		return c.err()
	}
	seeded := speculative.Sampling{Temperature: 0.8, Seed: 1}
	c.run("greedy output", func() error { return c.sameOutput(setting{budget: 1}) })
	c.run("seeded output", func() error { return c.sameOutput(setting{sampling: seeded}) })
	if draft.Info().Weighs {
		c.run("output with prices", func() error {
			return c.sameOutput(setting{sampling: seeded, prices: &speculative.Prices{Rows: []float64{0, 0, 0.01, 0.2}}})
		})
	}
	c.run("probabilities", func() error {
		_, err := c.decode(setting{verifier: speculative.Block{}, sampling: speculative.Sampling{Temperature: 1, Seed: 2}}, c.prompts[0])
		return err
	})
	c.run("closing", c.closing)
	c.sameProposals()
	return c.err()
}

func (c *draftCheck) prepare() error {
	info := c.target.Info()
	if need := draftPromptLength + draftOutputLength; info.Vocabulary < 2 || info.MaxContext < need {
		return fmt.Errorf("the vocabulary is %d and the context %d; the check needs 2 and %d", info.Vocabulary, info.MaxContext, need)
	}
	c.exact = info.BitExact
	c.letters = []int{info.Vocabulary / 7, info.Vocabulary / 3, info.Vocabulary / 2}
	c.prompts = [][]int{c.text(0, draftPromptLength), c.text(1, draftPromptLength-11)}
	_, err := speculative.NewDecoder(c.target, speculative.Options{Draft: c.draft})
	return err
}

func (c *draftCheck) text(seed uint64, length int) []int {
	text := make([]int, length)
	for i := range text {
		text[i] = c.letters[below(extend(seed<<32, i), len(c.letters))]
	}
	return text
}

// A setting is one way to decode. The zero value is greedy, cold and in one chunk.
type setting struct {
	sampling       speculative.Sampling
	verifier       speculative.Verifier
	budget, chunk  int
	noDraft, reuse bool
	maxTokens      int
	prices         *speculative.Prices
	// skips says whether to leave the draft out after so many tokens of output.
	skips func(emitted int) bool
}

type decoded struct {
	outputs   [][]speculative.Token
	proposals map[string]string // by query
	proposed  int
}

// decode runs prompts as one batch.
func (c *draftCheck) decode(s setting, prompts ...[]int) (decoded, error) {
	target := c.target
	if !s.reuse {
		target = coldTarget{target}
	}
	if s.budget == 0 {
		s.budget = draftBudget
	}
	draft := &recorder{Draft: c.draft, prices: s.prices, decoded: decoded{proposals: map[string]string{}}}
	if s.skips != nil {
		draft.skips = func(length int) bool { return s.skips(length - len(prompts[0])) }
	}
	decoder, err := speculative.NewDecoder(target, speculative.Options{Draft: draft, Verifier: s.verifier, DraftTokens: s.budget, PrefillChunk: s.chunk})
	if err != nil {
		return decoded{}, err
	}
	var generations []*speculative.Generation
	for _, prompt := range prompts {
		g, err := decoder.Start(c.ctx, speculative.Request{
			Prompt: prompt, Sampling: s.sampling, MaxTokens: cmp.Or(s.maxTokens, draftOutputLength), NoDraft: s.noDraft, TopLogprobs: 2,
		})
		if err != nil {
			return decoded{}, err
		}
		defer func() { _ = g.Close() }() // only a fault leaves it open
		generations = append(generations, g)
	}
	for slices.ContainsFunc(generations, func(g *speculative.Generation) bool { return !g.Done() }) {
		decoder.Round(c.ctx, generations...)
	}
	for _, g := range generations {
		if g.Err() != nil {
			return decoded{}, g.Err()
		}
		draft.outputs = append(draft.outputs, g.Tokens())
	}
	return draft.decoded, nil
}

func (c *draftCheck) sameOutput(s setting) error {
	if !c.exact {
		s.sampling = speculative.Sampling{} // only then do logprobs show a near tie
	}
	plain, err := c.decode(setting{sampling: s.sampling, noDraft: true}, c.prompts[0])
	if err != nil {
		return err
	}
	drafted, err := c.decode(s, c.prompts[0])
	if err != nil {
		return err
	}
	for i, want := range plain.outputs[0] {
		const nearTie = 0.1
		switch got := drafted.outputs[0][i]; {
		case got.ID == want.ID && (!c.exact || got.Logprob == want.Logprob):
		case !c.exact && want.Top[0].Logprob-want.Top[1].Logprob < nearTie:
			return nil
		default:
			return fmt.Errorf("token %d is %d with logprob %v, but %d with %v without the draft", i, got.ID, got.Logprob, want.ID, want.Logprob)
		}
	}
	return nil
}

func (c *draftCheck) closing() error {
	seq, _, err := c.draft.Open(c.ctx, speculative.SequenceOptions{Prompt: c.prompts[0]})
	if err != nil {
		return err
	}
	return errors.Join(seq.Close(), seq.Close())
}

func (c *draftCheck) sameProposals() {
	lenient := arbitraryVerifier{c.letters}
	var text []speculative.Token
	want := map[string]string{}
	if !c.run("proposals", func() error {
		proposed := 0
		for _, prompt := range slices.Backward(c.prompts) {
			alone, err := c.decode(setting{verifier: lenient}, prompt)
			if err != nil {
				return err
			}
			maps.Copy(want, alone.proposals)
			text, proposed = alone.outputs[0], proposed+alone.proposed
		}
		if proposed == 0 {
			return errors.New("the draft proposed nothing, so nothing can be compared")
		}
		return nil
	}) {
		return
	}
	compare := func(name string, s setting, prompts ...[]int) {
		c.run(name, func() error {
			got, err := c.decode(s, prompts...)
			if err != nil {
				return err
			}
			// One differing proposal changes the text, which would hide any others.
			for i := 0; !c.exact && i < len(prompts); i++ {
				replayed, err := c.decode(setting{verifier: &replayVerifier{got.outputs[i]}}, prompts[i])
				if err != nil {
					return err
				}
				maps.Copy(replayed.proposals, want)
				want = replayed.proposals
			}
			return c.compareProposals(got.proposals, want)
		})
	}
	if c.target.Info().PrefixReuse {
		c.run("reused prefix", func() error { return c.sameAfterReuse(lenient) })
	}
	compare("prefill chunks", setting{verifier: lenient, chunk: 5}, c.prompts[0])
	compare("batches", setting{verifier: lenient}, c.prompts...)
	compare("rejected proposals", setting{verifier: &replayVerifier{text}}, c.prompts[0])
	compare("rounds without the draft", setting{
		verifier: &replayVerifier{text},
		skips:    func(emitted int) bool { return emitted < 3 || emitted > 4 && emitted < 12 || emitted == 14 },
	}, c.prompts[0])
}

// sameAfterReuse runs a prompt after another that begins alike, and then after itself.
func (c *draftCheck) sameAfterReuse(verifier speculative.Verifier) error {
	limit := c.target.Info().MaxContext
	limit = min(limit, cmp.Or(c.draft.Info().MaxContext, limit))
	prompt := c.text(2, max(min(sharedLength+ownLength, limit-draftOutputLength), draftPromptLength))
	other, parting := slices.Clone(prompt), len(prompt)-ownLength
	other[parting] = (other[parting] + 1) % c.target.Info().Vocabulary

	const leastToDraft = 3
	if _, err := c.decode(setting{verifier: verifier, maxTokens: leastToDraft}, other); err != nil {
		return err
	}
	first, err := c.decode(setting{verifier: verifier, reuse: true}, prompt)
	if err != nil {
		return err
	}
	again, err := c.decode(setting{verifier: verifier, reuse: true}, prompt)
	if err != nil {
		return err
	}
	// Replaying the text asks at each position, so that one differing proposal hides no others.
	cold, err := c.decode(setting{verifier: &replayVerifier{first.outputs[0]}}, prompt)
	if err != nil {
		return err
	}
	return cmp.Or(c.compareProposals(first.proposals, cold.proposals), c.compareProposals(again.proposals, cold.proposals))
}

// compareProposals checks the queries that were seen before, and adds the others to want.
func (c *draftCheck) compareProposals(got, want map[string]string) error {
	var differences []error
	compared := 0
	for _, query := range slices.Sorted(maps.Keys(got)) {
		earlier, ok := want[query]
		if !ok {
			want[query] = got[query]
			continue
		}
		if compared++; got[query] != earlier {
			differences = append(differences, fmt.Errorf("%s gave %s, but another run gave %s", query, got[query], earlier))
		}
	}
	if len(differences) == 0 || !c.exact && 4*len(differences) <= compared {
		return nil
	}
	return fmt.Errorf("%d of %d proposals differ; %w", len(differences), compared, differences[0])
}

type coldTarget struct{ speculative.Target }

func (t coldTarget) Info() speculative.TargetInfo {
	info := t.Target.Info()
	info.PrefixReuse = false
	return info
}

// A recorder notes what a draft proposes, and can leave it out of some rounds.
type recorder struct {
	speculative.Draft
	decoded
	skips  func(length int) bool
	prices *speculative.Prices
}

func (r *recorder) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if r.skips != nil && r.skips(len(queries[0].Tokens)) {
		return make([]speculative.Proposal, len(queries))
	}
	for i := range queries {
		queries[i].Prices = r.prices
	}
	proposals := r.Draft.Propose(ctx, queries)
	for i, p := range proposals[:min(len(proposals), len(queries))] {
		if p.Parents == nil {
			p.Parents = speculative.Chain(speculative.Root, len(p.Tokens))
		}
		query := fmt.Sprintf("a budget of %d after %v", queries[i].Budget, queries[i].Tokens)
		r.proposals[query] = fmt.Sprintf("tokens %v with parents %v", p.Tokens, p.Parents)
		r.proposed += len(p.Tokens)
	}
	return proposals
}

// arbitraryVerifier ignores the target, so that even a draft that is never right
// sees none, some and all of its proposals accepted.
type arbitraryVerifier struct{ letters []int }

func (arbitraryVerifier) Info() speculative.VerifierInfo {
	return speculative.VerifierInfo{Trees: true}
}

func (v arbitraryVerifier) Verify(_ context.Context, p speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	verdict := speculative.Verdict{Next: v.letters[int(target.Uniform()*float64(len(v.letters)))]}
	for node := int(target.Uniform()*float64(len(p.Tokens)+1)) - 1; node != speculative.Root; node = p.Parents[node] {
		verdict.Path = slices.Insert(verdict.Path, 0, node)
	}
	return verdict, nil
}

// replayVerifier accepts nothing, and emits the given tokens one a round.
type replayVerifier struct{ rest []speculative.Token }

func (*replayVerifier) Info() speculative.VerifierInfo { return speculative.VerifierInfo{Trees: true} }

func (v *replayVerifier) Verify(context.Context, speculative.Proposal, *speculative.Scores) (speculative.Verdict, error) {
	next := v.rest[0].ID
	v.rest = v.rest[1:]
	return speculative.Verdict{Next: next}, nil
}
