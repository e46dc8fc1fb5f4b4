package target

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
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
	images  []imageRows
}

// A member is one step's place in a pass.
type member struct {
	*sequence
	step         int
	cacheRows    cache.Rows
	rows, logits span
	hidden       backend.Tensor
	// queued holds the step's last tokens, if they were picked on the device and the host has not seen them.
	queued backend.Tensor
}

type span struct{ from, to int }

// pickedLogits implements [speculative.PickedRows].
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

// Forward implements [speculative.Target]. It waits for the backend only once. If the backend is a [backend.Picker],
// it also picks tokens by the steps' rules.
func (m *Model) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	m.freeResults()
	results := make([]speculative.Result, len(steps))
	var p pass
	for i, step := range steps {
		results[i].Err = m.admit(ctx, &p, i, step)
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
		if count := s.queued.Cols; count > 0 {
			result.Queued = picks[len(p.outputs):][s.rows.to-count : s.rows.to]
			s.cached.Rename(result.Queued)
		}
		if len(s.taps) > 0 {
			result.Hidden = backend.Handle{Backend: b, Tensor: s.hidden}
		}
	}
	return results
}

// admit adds a step to the pass, or says why it cannot run.
func (m *Model) admit(ctx context.Context, p *pass, index int, step speculative.Step) error {
	s, ok := step.Sequence.(*sequence)
	if !ok || s.model != m || slices.ContainsFunc(p.members, func(other member) bool { return other.sequence == s }) {
		return fault.Errorf(speculative.ErrInvalid, "the sequence belongs to another target, or to another step")
	}
	if err := s.usable(); err != nil {
		return err
	}
	committed, tentative := s.cached.Length()
	if err := step.Check(m.info, committed, tentative); err != nil {
		return err
	}
	queued, err := m.queuedTokens(step.Queued)
	if err != nil {
		return err
	}
	for ready := false; !ready; {
		if ready, err = s.Encode(ctx, committed+tentative+len(step.Tokens), math.MaxInt64); err != nil {
			return err
		}
	}
	rows, err := s.cached.Extend(step.Tokens, step.Parents, step.Settled)
	if err != nil {
		return err
	}
	if len(s.images) > 0 {
		p.images = append(p.images, s.findImageRows(len(p.tokens), step.Tokens, rows.Positions())...)
	}
	s.scored = step.Outputs > 0
	added := member{
		sequence: s, step: index, cacheRows: rows, queued: queued,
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

// queuedTokens returns the tensor that holds a step's queued tokens. It is empty if there are none.
func (m *Model) queuedTokens(queued speculative.Rows) (backend.Tensor, error) {
	if resident, ok := queued.(backend.Resident); ok {
		_, count := queued.Shape()
		if home, tensor := resident.Resident(); home == m.weights.Backend && tensor.Cols == count {
			return tensor, nil
		}
	} else if queued == nil {
		return backend.Tensor{}, nil
	}
	return backend.Tensor{}, fault.Errorf(speculative.ErrInvalid, "the queued tokens are not on the target's backend")
}

// run computes the pass. If the backend picks tokens, picks has one for each output. If any input tokens were
// queued, all the pass's input tokens follow those.
func (m *Model) run(ctx context.Context, p *pass) (logits backend.Tensor, picks []int, err error) {
	b, queued := m.weights.Backend, slices.ContainsFunc(p.members, func(s member) bool { return s.queued.Cols > 0 })
	tokens, column := nn.Tokens{IDs: p.tokens}, backend.Tensor{}
	if queued || m.repeats(p) {
		column = b.Alloc(len(p.outputs)+len(p.tokens), 1)
		defer b.Free(column)
		tokens = p.writeTokens(b, column.Slice(len(p.outputs), column.Rows))
	}
	outputs := b.Alloc(len(p.outputs), m.info.HiddenSize)
	for _, piece := range p.pieces(tokens, m.pieceCount(len(p.tokens))) {
		if err == nil && ctx.Err() == nil {
			err = m.queuePiece(ctx, piece, outputs.Slice(piece.logits.from, piece.logits.to), m.repeats(p))
		}
	}
	if err == nil && ctx.Err() == nil {
		logits = m.allocResult(outputs.Rows, m.info.Vocabulary)
		m.network.Norm(outputs, outputs)
		m.network.Logits(logits, outputs)
	}
	if b.Free(outputs); err != nil || ctx.Err() != nil { // the wait keeps a queued fault from failing the next pass too
		return logits, nil, cmp.Or(m.weights.Sync(ctx), err)
	}
	if queued {
		picks, err = p.picks.WaitIn(ctx, m.weights, column, logits)
	} else {
		picks, err = p.picks.Wait(ctx, m.weights, logits)
	}
	return logits, picks, err
}

// writeTokens fills a column with the pass's tokens, those that are queued included.
func (p *pass) writeTokens(b backend.Backend, column backend.Tensor) nn.Tokens {
	tokens := nn.WriteTokens(b, column, p.tokens)
	for _, s := range p.members {
		if count := s.queued.Cols; count > 0 {
			b.Copy(column.Slice(s.rows.to-count, s.rows.to).Reshape(count), s.queued)
		}
	}
	return tokens
}

// repeats reports whether the backend can record this pass and replay it for other tokens. Only decoding passes
// qualify.
func (m *Model) repeats(p *pass) bool {
	const mostRows = 512 // keeps out long prompts with logprobs, whose rows all have outputs too
	return m.info.Queue.Device != nil && len(p.images) == 0 && len(p.outputs) == len(p.tokens) && len(p.tokens) < cmp.Or(m.expandFrom, mostRows)
}

// allocResult returns a tensor that lives until the next Forward.
func (m *Model) allocResult(rows, cols int) backend.Tensor {
	t := m.weights.Backend.Alloc(rows, cols)
	m.results = append(m.results, t)
	return t
}
