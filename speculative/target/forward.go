package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A pass is the valid steps of one Forward, as rows of one batch.
type pass struct {
	tokens  []int
	outputs []int // the rows that need logits
	picks   nn.Picks
	members []member
}

// A member is one step's place in a pass.
type member struct {
	*sequence
	step         int
	cacheRows    cache.Rows
	rows, logits span
	hidden       backend.Tensor
}

type span struct{ from, to int }

// pickedLogits is [speculative.PickedRows].
type pickedLogits struct {
	backend.Handle
	picks []int
}

func (l pickedLogits) Picked(row int) int {
	if row < 0 || row >= len(l.picks) {
		return -1
	}
	return l.picks[row]
}

// Forward implements [speculative.Target]. It waits for the backend once, and
// answers the steps' pick rules if that is a [backend.Picker].
func (m *Model) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	m.freeResults()
	results := make([]speculative.Result, len(steps))
	var p pass
	for i, step := range steps {
		results[i].Err = m.admit(&p, i, step)
	}
	if len(p.members) == 0 {
		return results
	}
	logits, picks, err := m.run(ctx, &p)
	b := m.weights.Backend
	for _, s := range p.members {
		result := &results[s.step]
		if s.failed, result.Err = err != nil, err; err != nil {
			continue
		}
		rows := backend.Handle{Backend: b, Tensor: logits.Slice(s.logits.from, s.logits.to)}
		if result.Logits = rows; picks != nil && len(steps[s.step].Picks) > 0 {
			result.Logits = pickedLogits{rows, picks[s.logits.from:s.logits.to]}
		}
		if len(s.taps) > 0 {
			result.Hidden = backend.Handle{Backend: b, Tensor: s.hidden}
		}
	}
	return results
}

// admit adds a step to the pass, or says why it cannot run.
func (m *Model) admit(p *pass, index int, step speculative.Step) error {
	s, ok := step.Sequence.(*sequence)
	if !ok || s.model != m || slices.ContainsFunc(p.members, func(other member) bool { return other.sequence == s }) {
		return fmt.Errorf("%w: the sequence belongs to another target, or to another step", speculative.ErrInvalid)
	}
	if err := s.usable(); err != nil {
		return err
	}
	committed, tentative := s.cached.Length()
	if err := step.Check(m.info, committed, tentative); err != nil {
		return err
	}
	rows, err := s.cached.Extend(step.Tokens, step.Parents, step.Settled)
	if err != nil {
		return err
	}
	s.scored = step.Outputs > 0
	added := member{
		sequence: s, step: index, cacheRows: rows,
		rows:   span{len(p.tokens), len(p.tokens) + len(step.Tokens)},
		logits: span{len(p.outputs), len(p.outputs) + step.Outputs},
	}
	if len(s.taps) > 0 {
		added.hidden = m.allocResult(len(step.Tokens), len(s.taps)*m.info.HiddenSize)
	}
	for row := added.rows.to - step.Outputs; row < added.rows.to; row++ {
		p.outputs = append(p.outputs, row)
	}
	for i, rule := range step.Picks {
		p.picks.Ask(added.logits.from+i, rule)
	}
	p.tokens, p.members = append(p.tokens, step.Tokens...), append(p.members, added)
	return nil
}

func (m *Model) run(ctx context.Context, p *pass) (logits backend.Tensor, picks []int, err error) {
	b := m.weights.Backend
	outputs := b.Alloc(len(p.outputs), m.info.HiddenSize)
	for _, piece := range p.pieces(m.pieceCount(len(p.tokens))) {
		if err == nil && ctx.Err() == nil {
			err = m.queueLayers(ctx, piece, outputs.Slice(piece.logits.from, piece.logits.to))
		}
	}
	if err == nil && ctx.Err() == nil {
		logits = m.allocResult(outputs.Rows, m.info.Vocabulary)
		m.network.Logits(logits, outputs)
	}
	if b.Free(outputs); err != nil { // the wait keeps a queued fault from failing the next pass too
		return logits, nil, cmp.Or(m.weights.Sync(ctx), err)
	}
	picks, err = p.picks.Wait(ctx, m.weights, logits)
	return logits, picks, err
}

// pieceCount keeps pieces long enough to be expanded.
func (m *Model) pieceCount(tokens int) int {
	return min(m.weights.Placement.Pieces(tokens), max(tokens/max(m.expandFrom, 1), 1))
}

// queueLayers leaves the last layer's results in outputs. If ctx ends, it stops at the next layer.
func (m *Model) queueLayers(ctx context.Context, p piece, outputs backend.Tensor) (err error) {
	at := m.weights.NewPass(p.rows)
	at.ExpandFrom = m.expandFrom
	defer func() { err = at.End() }()
	// The tapped states lie beside the residual stream, so that they go from stage to stage with it.
	b, hidden, taps := m.weights.Backend, m.info.HiddenSize, p.taps()
	stream := b.Alloc(len(p.tokens), (1+len(taps))*hidden)
	defer b.Free(stream)
	residual, tapped := stream.Columns(0, hidden), func(layer int) backend.Tensor {
		place := 1 + slices.Index(taps, layer)
		return stream.Columns(place*hidden, (place+1)*hidden)
	}

	m.network.Embed(residual, p.tokens)
	layers := m.network.Layers()
	for i, layer := range layers {
		if ctx.Err() != nil {
			return nil
		}
		if slices.Contains(taps, i) {
			b.Copy(tapped(i), residual)
		}
		layer.Attend(at, residual)
		if i == len(layers)-1 { // nothing reads the other rows from here on
			b.Gather(outputs, residual, p.outputs)
			residual = outputs
		}
		layer.FeedForward(residual)
	}
	for _, s := range p.members {
		for i, tap := range s.taps {
			b.Copy(s.hidden.Columns(i*hidden, (i+1)*hidden), tapped(tap).Slice(s.rows.from, s.rows.to))
		}
	}
	return nil
}

// allocResult returns a tensor that lives until the next Forward.
func (m *Model) allocResult(rows, cols int) backend.Tensor {
	t := m.weights.Backend.Alloc(rows, cols)
	m.results = append(m.results, t)
	return t
}
