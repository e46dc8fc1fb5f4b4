package spectest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

const (
	// The check uses two texts that part after fork tokens, and agree again after one more.
	textLength, otherLength, fork = 36, 20, 7
	smallestContext               = 40
)

type targetCheck struct {
	report
	target speculative.Target
	info   speculative.TargetInfo

	taps        []int
	text, other []int
	references  []reference
	rules       int   // pick rules given out so far
	offersPicks *bool // nil until a step with rules has run

	// Of the part being run.
	probes []*probe
	faults []error
}

// CheckTarget tests the contract of [speculative.Target], and of each ability that the target declares.
//
// Logits and hidden states must not depend on how a text is split, batched, branched or restored. They must match to
// the bit if the target is BitExact, and otherwise to 2% of a row's largest value. If the target applies pick rules,
// it must choose the same tokens as the host. A bad step must fail without affecting the others. The check compares
// the target only with itself, so it does not show that the model's arithmetic is right.
//
// It runs about 400 tokens, holds up to four sequences at once, and needs a context of 40. It fills the context only
// if that is at most 128 tokens.
func CheckTarget(ctx context.Context, target speculative.Target) error {
	if target == nil {
		return errors.New("no target")
	}
	c := &targetCheck{report: report{ctx: ctx}, target: target}
	if !c.run("info", c.prepare) || !c.part("one step", c.makeReferences) {
		return c.err()
	}
	c.part("chains", c.chains)
	c.part("extending tentative tokens", c.extending)
	c.part("partial and empty commits", c.commits)
	if c.info.Trees {
		c.part("trees", c.trees)
	}
	c.part("batches", c.batches)
	c.part("picks", c.picks)
	c.part("hidden states", c.hiddenStates)
	c.part("prefix reuse", c.prefixReuse)
	c.badSteps()
	c.part("bad commits", c.badCommits)
	c.part("context limit", c.contextLimit)
	c.part("cancellation", c.cancellation)
	c.part("closing", c.closing)
	return c.err()
}

func (c *targetCheck) prepare() error {
	c.info = c.target.Info()
	switch info := c.info; {
	case info.Vocabulary < 2 || info.MaxContext < smallestContext:
		return fmt.Errorf("the vocabulary is %d and the context %d; the check needs 2 and %d", info.Vocabulary, info.MaxContext, smallestContext)
	case info.Layers < 0 || info.HiddenSize < 0 || info.HiddenSize > 0 && info.Layers == 0:
		return fmt.Errorf("there are %d layers with a hidden size of %d", info.Layers, info.HiddenSize)
	case info.HiddenSize > 0:
		c.taps = slices.Compact([]int{0, info.Layers / 2, info.Layers - 1})
		if info.FinalTaps {
			c.taps = append(c.taps, info.Layers, speculative.NormedTap)
		}
	}
	for i := range textLength {
		c.text = append(c.text, below(extend(0, i), c.info.Vocabulary))
	}
	c.other = slices.Clone(c.text[:otherLength])
	c.other[fork] = otherThan(c.other[fork])
	for i := fork + 2; i < otherLength; i++ {
		c.other[i] = below(extend(1, i), c.info.Vocabulary)
	}
	return nil
}

// part runs a function that works through probes, closes them, and reports their faults.
func (c *targetCheck) part(name string, part func()) bool {
	return c.run(name, func() (err error) {
		c.probes, c.faults = nil, nil
		defer func() {
			for _, p := range c.probes {
				p.close()
				c.faults = append(c.faults, p.err)
			}
			err = errors.Join(c.faults...)
		}()
		part()
		return nil
	})
}

func (c *targetCheck) failf(format string, args ...any) {
	c.faults = append(c.faults, fmt.Errorf(format, args...))
}

// start opens a probe with all taps for text, and commits its first tokens.
func (c *targetCheck) start(text []int, committed int) *probe {
	p := c.open(speculative.SequenceOptions{Prompt: text, Taps: c.taps})
	if committed > 0 {
		p.feed(text[:committed], 0)
	}
	return p
}

func (c *targetCheck) makeReferences() {
	for _, text := range [][]int{c.text, c.other} {
		p := c.start(text, 0)
		if p.err != nil {
			return
		}
		result := c.forward(c.ctx, p.chain(text, len(text)))[0]
		if p.err = result.Err; p.err == nil {
			r := reference{text: text}
			r.logits, r.hidden, p.err = p.read(result, len(text), len(text))
			c.references = append(c.references, r)
		}
	}
}

func (c *targetCheck) chains() {
	p, done := c.start(c.text, 0), 0
	for _, step := range []struct{ tokens, outputs int }{{1, 1}, {1, 1}, {5, 0}, {2, 2}, {3, 1}, {9, 4}, {1, 1}, {4, 4}, {7, 7}, {3, 3}} {
		p.feed(c.text[done:done+step.tokens], step.outputs)
		done += step.tokens
	}
}

func (c *targetCheck) extending() {
	p := c.start(c.text, 3)
	p.run(p.chain(c.text[3:6], 1))
	p.run(p.chain(c.text[6:7], 0))
	p.run(p.chain(c.text[7:8], 1))
	p.run(p.chain(c.text[8:11], 3))
	p.commit(speculative.Chain(0, 6)...)
	p.feed(c.text[9:12], 3)
}

func (c *targetCheck) commits() {
	p := c.start(c.text, 0)
	p.commit()
	p.run(p.chain(c.other[fork:], 0))
	p.commit()
	p.run(p.chain(c.other, 1))
	p.commit(speculative.Chain(0, fork)...)
	p.run(p.chain(c.other[fork:fork+3], 3))
	p.commit()
	p.feed(c.text[fork:otherLength], otherLength-fork)
}

func (c *targetCheck) trees() {
	const root = speculative.Root
	a, b := c.text[fork:], c.other[fork:]

	// Interleaved branches, extended by a second step, of which the later is kept.
	p := c.start(c.text, fork-1)
	first := p.tree([]int{c.text[fork-1], a[0], b[0], a[1], b[1], otherThan(b[1])}, []int{root, 0, 0, 1, 2, 2})
	first.Settled = 1
	p.run(first)
	p.run(p.tree([]int{a[2], b[2], b[3]}, []int{3, 4, 7}))
	p.commit(0, 2, 4, 7)
	p.feed(b[3:6], 3)

	// Several children of the root.
	p = c.start(c.text, fork)
	p.run(p.tree([]int{b[0], b[1], a[0], a[1]}, []int{root, 0, root, 2}))
	p.commit(2, 3)
	p.feed(a[2:4], 2)
}

func (c *targetCheck) batches() {
	a, b := c.start(c.text, 0), c.start(c.other, fork+2)
	untapped := c.open(speculative.SequenceOptions{Prompt: c.text})
	together := func(probes []*probe, steps ...speculative.Step) {
		if c.readRows(); slices.ContainsFunc(probes, func(p *probe) bool { return p.err != nil }) {
			return
		}
		for i, result := range c.forward(c.ctx, steps...) {
			probes[i].expect(steps[i], result)
		}
	}
	together([]*probe{a, untapped, b}, a.chain(c.text[:11], 2), untapped.chain(c.text[:3], 0), c.picking(b.chain(c.other[fork+2:fork+3], 1)))
	a.commit(speculative.Chain(0, 10)...)
	b.commit(0)
	together([]*probe{b, untapped, a}, c.picking(b.chain(c.other[fork+3:fork+7], 4)), untapped.chain(c.text[3:5], 1), c.picking(a.chain(c.text[10:11], 1)))
}

func (c *targetCheck) picks() {
	p, outputs := c.start(c.text, 0), 3*len(pickRules)
	p.run(c.picking(p.chain(c.text[:outputs+1], outputs)))
}

func (c *targetCheck) hiddenStates() {
	missing := []int{0}
	if len(c.taps) > 0 {
		missing = []int{-1, c.info.Layers}
		if c.info.FinalTaps {
			missing[1]++
		}
		for _, tap := range c.taps {
			c.open(speculative.SequenceOptions{Prompt: c.text, Taps: []int{tap}}).feed(c.text[:3], 1)
		}
		// Here the two texts have the same token after different ones.
		a, b := c.references[0].hidden[fork+1], c.references[1].hidden[fork+1]
		if c.sameRow(c.slot(a, 0), c.slot(b, 0)) != nil {
			c.failf("tap 0 depends on earlier tokens, so it is not the embedding")
		}
	}
	for _, tap := range missing {
		p := c.open(speculative.SequenceOptions{Prompt: c.text, Taps: []int{tap}})
		if p.seq != nil {
			c.failf("tap %d does not exist, but was accepted", tap)
		}
		p.err = nil
	}
}

func (c *targetCheck) prefixReuse() {
	// The tokens that the first sequence leaves uncommitted are not the text's.
	first := c.start(c.text, fork)
	first.run(first.chain(c.other[fork:], 0))
	first.close()
	for _, again := range []struct {
		text  []int
		limit int
	}{{c.text, textLength - 1}, {c.text, textLength - 1}, {c.text[:otherLength], fork + 2}, {c.other, otherLength - 1}} {
		p := c.open(speculative.SequenceOptions{Prompt: again.text, MaxReused: again.limit, Taps: c.taps})
		p.feed(again.text[len(p.committed):], 1)
		if p.close(); !c.info.PrefixReuse {
			return
		}
	}
	stranger := c.open(speculative.SequenceOptions{Prompt: c.text, MaxReused: textLength - 1, CacheKey: "spectest's other tenant"})
	if len(stranger.committed) > 0 {
		c.failf("%d tokens were reused under another cache key", len(stranger.committed))
	}
	stranger.close()
}
