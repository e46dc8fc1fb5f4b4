package spectest

import (
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// These parts of CheckTarget misuse the target, and expect errors.

type foreignSequence struct{}

func (foreignSequence) Commit(context.Context, []int) error { return nil }
func (foreignSequence) Close() error                        { return nil }

func (c *targetCheck) badSteps() {
	type badStep struct {
		name  string
		spoil func(*speculative.Step)
	}
	steps := []badStep{
		{"no tokens", func(s *speculative.Step) { s.Tokens, s.Parents, s.Outputs = nil, nil, 0 }},
		{"a token past the vocabulary", func(s *speculative.Step) { s.Tokens[1] = c.info.Vocabulary }},
		{"a negative token", func(s *speculative.Step) { s.Tokens[0] = -1 }},
		{"too few parents", func(s *speculative.Step) { s.Parents = s.Parents[:1] }},
		{"a token that is its own parent", func(s *speculative.Step) { s.Parents[1] = 1 }},
		{"too many outputs", func(s *speculative.Step) { s.Outputs = 3 }},
		{"another target's sequence", func(s *speculative.Step) { s.Sequence = foreignSequence{} }},
	}
	if !c.info.Trees {
		steps = append(steps, badStep{"an undeclared tree", func(s *speculative.Step) { s.Parents[1] = speculative.Root }})
	}
	for _, bad := range steps {
		c.part("a step with "+bad.name, func() {
			p := c.start(c.text, 0)
			step := p.chain(slices.Clone(c.text[:2]), 1)
			bad.spoil(&step)
			_ = c.failsAlone(p, step) // any error will do
		})
	}
}

// failsAlone runs a bad step of p before a good step of another sequence, and
// returns the bad one's error, or nil once it has reported that there is none.
func (c *targetCheck) failsAlone(p *probe, bad speculative.Step) error {
	good := c.start(c.text, 0)
	if c.readRows(); p.err != nil || good.err != nil {
		return nil
	}
	step := good.chain(c.text[:2], 2)
	results := c.forward(c.ctx, bad, step)
	if results[0].Err == nil {
		c.failf("the step did not fail")
	}
	if results[1].Err != nil {
		c.failf("a good step in the same batch failed: %v", results[1].Err)
	} else {
		good.expect(step, results[1])
	}
	return results[0].Err
}

func (c *targetCheck) badCommits() {
	for _, path := range [][]int{{1}, {0, 0}, {0, 1, 2}, {-1}} {
		p := c.start(c.text, 0)
		if p.run(p.chain(c.text[:2], 0)); p.err == nil && p.seq.Commit(c.ctx, path) == nil {
			c.failf("path %v was accepted in a chain of two tokens", path)
		}
		p.close()
	}
}

func (c *targetCheck) contextLimit() {
	const cheapToFill, cheapToAllocate = 128, 1 << 22
	limit := c.info.MaxContext
	if limit > cheapToAllocate {
		return
	}
	p := c.start(c.text, 2)
	p.run(p.chain(c.text[2:4], 0))
	held := 4
	if limit <= cheapToFill {
		p.run(p.chain(make([]int, limit-held), 1))
		held = limit
	}
	err := c.failsAlone(p, p.chain(make([]int, limit-held+1), 1))
	if err != nil && !errors.Is(err, speculative.ErrContextLength) {
		c.failf("one token too many gave %q, which is not ErrContextLength", err)
	}
}

func (c *targetCheck) cancellation() {
	ctx, cancel := context.WithCancel(c.ctx)
	cancel()
	cancelled, bystander := c.start(c.text, 0), c.start(c.text, 2)
	if cancelled.err == nil {
		if err := c.forward(ctx, cancelled.chain(c.text[:2], 1))[0].Err; !errors.Is(err, context.Canceled) {
			c.failf("a cancelled pass gave the error %v", err)
		}
	}
	bystander.feed(c.text[2:4], 2)
}

func (c *targetCheck) closing() {
	p := c.start(c.text, 2)
	p.run(p.chain(c.text[2:3], 0))
	p.close()
	// These may take over what p held, which a second Close must not release again.
	heir := c.start(c.other, fork+2)
	p.close()
	c.start(c.text, fork+2)
	heir.feed(c.other[fork+2:fork+3], 1)

	_ = c.failsAlone(p, p.chain(c.text[3:4], 1)) // any error will do
	if p.err == nil && p.seq.Commit(c.ctx, []int{0}) == nil {
		c.failf("a closed sequence accepted a commit")
	}
}
