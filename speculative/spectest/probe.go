package spectest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// tolerance bounds the error of a target that is not bit-exact, as a share of a row's largest value.
const tolerance = 0.02

// A reference holds the rows of a text that was run alone, in one step.
type reference struct {
	text           []int
	logits, hidden [][]float32
}

// A probe is a sequence under test. It follows what the sequence should hold, and
// compares each row whose text begins a reference. After a fault it does nothing.
type probe struct {
	check *targetCheck
	seq   speculative.Sequence
	taps  []int
	err   error

	committed       []int
	tokens, parents []int // tentative
	unread          func() error
}

// open starts a probe, which the current part of the check closes when it ends.
func (c *targetCheck) open(opts speculative.SequenceOptions) *probe {
	p := &probe{check: c, taps: opts.Taps}
	c.probes = append(c.probes, p)
	seq, reused, err := c.target.Open(c.ctx, opts)
	if p.err = err; err != nil {
		return p
	}
	switch p.seq = seq; {
	case seq == nil:
		p.err = errors.New("opening gave neither a sequence nor an error")
	case reused < 0 || reused > opts.MaxReused:
		p.err = fmt.Errorf("%d tokens were reused with a limit of %d", reused, opts.MaxReused)
	case reused > 0 && !c.info.PrefixReuse:
		p.err = fmt.Errorf("%d tokens were reused without the PrefixReuse ability", reused)
	default:
		p.committed = slices.Clone(opts.Prompt[:reused])
	}
	return p
}

// chain returns a step that continues the last tentative token.
func (p *probe) chain(tokens []int, outputs int) speculative.Step {
	return speculative.Step{Sequence: p.seq, Tokens: tokens, Parents: speculative.Chain(len(p.tokens)-1, len(tokens)), Outputs: outputs}
}

// tree returns a step in which every token is an output, with a pick rule.
func (p *probe) tree(tokens, parents []int) speculative.Step {
	return p.check.picking(speculative.Step{Sequence: p.seq, Tokens: tokens, Parents: parents, Outputs: len(tokens)})
}

// forward runs a pass. Rows are read as late as they are valid: after any commit,
// just before the next pass.
func (c *targetCheck) forward(ctx context.Context, steps ...speculative.Step) []speculative.Result {
	c.readRows()
	results := c.target.Forward(ctx, steps)
	if len(results) != len(steps) {
		c.faults = append(c.faults, fmt.Errorf("%d steps gave %d results", len(steps), len(results)))
		return slices.Repeat([]speculative.Result{{Err: errors.New("no result")}}, len(steps))
	}
	return results
}

func (c *targetCheck) readRows() {
	for _, p := range c.probes {
		if read := p.unread; read != nil && p.err == nil {
			p.unread = nil
			p.err = read()
		}
	}
}

func (p *probe) run(step speculative.Step) {
	if p.check.readRows(); p.err == nil {
		p.expect(step, p.check.forward(p.check.ctx, step)[0])
	}
}

// expect takes the result of a step that should have succeeded.
func (p *probe) expect(step speculative.Step, result speculative.Result) {
	if p.err != nil {
		return
	}
	p.err = result.Err
	texts := make([][]int, len(step.Tokens))
	for i, token := range step.Tokens {
		p.tokens, p.parents = append(p.tokens, token), append(p.parents, step.Parents[i])
		texts[i] = p.textTo(len(p.tokens) - 1)
	}
	p.unread = func() error { return p.compare(texts, step, result) }
}

func (p *probe) textTo(node int) []int {
	if node == speculative.Root {
		return slices.Clone(p.committed)
	}
	return append(p.textTo(p.parents[node]), p.tokens[node])
}

func (p *probe) commit(path ...int) {
	if p.err != nil {
		return
	}
	p.err = p.seq.Commit(p.check.ctx, path)
	for _, node := range path {
		p.committed = append(p.committed, p.tokens[node])
	}
	p.tokens, p.parents = nil, nil
}

// feed runs tokens as a chain and commits them all.
func (p *probe) feed(tokens []int, outputs int) {
	step := p.chain(tokens, outputs)
	step.Settled = max(len(tokens)-len(p.committed)%3, 0) // all, most or none
	p.run(step)
	p.commit(speculative.Chain(0, len(tokens))...)
}

func (p *probe) close() {
	if p.check.readRows(); p.seq != nil {
		p.err = errors.Join(p.err, p.seq.Close())
	}
}

func (p *probe) read(result speculative.Result, tokens, outputs int) (logits, hidden [][]float32, err error) {
	c := p.check
	if logits, err = readRows(c.ctx, "logits", result.Logits, outputs, c.info.Vocabulary); err != nil {
		return nil, nil, err
	}
	if len(p.taps) > 0 {
		hidden, err = readRows(c.ctx, "hidden states", result.Hidden, tokens, len(p.taps)*c.info.HiddenSize)
	} else if result.Hidden != nil {
		err = errors.New("a sequence without taps got hidden states")
	}
	return logits, hidden, err
}

func (p *probe) compare(texts [][]int, step speculative.Step, result speculative.Result) error {
	logits, hidden, err := p.read(result, len(texts), step.Outputs)
	if err != nil {
		return err
	}
	c := p.check
	for i, text := range texts {
		known := slices.IndexFunc(c.references, func(r reference) bool { return commonPrefix(r.text, text) == len(text) })
		if known < 0 {
			continue
		}
		want, position := c.references[known], len(text)-1
		if row := i - (len(texts) - step.Outputs); row >= 0 {
			if err := c.sameRow(logits[row], want.logits[position]); err != nil {
				return fmt.Errorf("logits at position %d: %w", position, err)
			}
		}
		for j, tap := range p.taps {
			if err := c.sameRow(c.slot(hidden[i], j), c.slot(want.hidden[position], slices.Index(c.taps, tap))); err != nil {
				return fmt.Errorf("tap %d at position %d: %w", tap, position, err)
			}
		}
	}
	return c.comparePicks(step.Picks, result.Logits, logits)
}

// slot returns the i-th tap's part of a row of hidden states.
func (c *targetCheck) slot(row []float32, i int) []float32 {
	return row[i*c.info.HiddenSize:][:c.info.HiddenSize]
}

func (c *targetCheck) sameRow(got, want []float32) error {
	largest := 0.0
	for _, value := range want {
		if size := math.Abs(float64(value)); size <= math.MaxFloat32 {
			largest = max(largest, size)
		}
	}
	for i := range want {
		near := !c.info.BitExact && math.Abs(float64(got[i]-want[i])) <= tolerance*largest
		if !near && math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			return fmt.Errorf("value %d is %v, but %v when the text is run alone in one step", i, got[i], want[i])
		}
	}
	return nil
}

func readRows(ctx context.Context, what string, rows speculative.Rows, count, width int) ([][]float32, error) {
	var gotCount, gotWidth int
	if rows != nil {
		gotCount, gotWidth = rows.Shape()
	}
	if gotCount != count || count > 0 && gotWidth != width {
		return nil, fmt.Errorf("got %d rows of %d %s, want %d of %d", gotCount, gotWidth, what, count, width)
	}
	values := make([][]float32, count)
	for i := range values {
		values[i] = make([]float32, width)
		if err := rows.Read(ctx, i, values[i]); err != nil {
			return nil, fmt.Errorf("reading %s: %w", what, err)
		}
		if slices.ContainsFunc(values[i], func(v float32) bool { return !(v <= math.MaxFloat32) }) {
			return nil, fmt.Errorf("row %d of the %s is not finite", i, what)
		}
	}
	return values, nil
}
