package draft

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// eagleBacklog is the most rows that wait for a proposal before they are run anyway.
const eagleBacklog = 64

// An eagleSequence caches only rows made from the target's true states. The newest
// of those wait in a backlog, to run in the pass that makes the next proposal.
type eagleSequence struct {
	memory memory
	head   *Eagle
	cached *cache.Sequence // nil once closed
	tokens []int           // of the backlog
	taps   backend.Tensor  // a row for each of those
	// prompt is the length of the sequence's. Once the target has got past it, its states are known to be finite.
	prompt int
}

// Open implements [speculative.Draft]. A row depends on the token after its own, so that must match too.
func (e *Eagle) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if e.closed {
		return nil, 0, errEagleClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, 0, err
	}
	// A row is named by its token, which is the text's next, so the first goes into the key.
	s, first := &eagleSequence{head: e, prompt: len(opts.Prompt)}, min(len(opts.Prompt), 1)
	rows := opts.Prompt[first:]
	s.cached = e.weights.Cache.Open(fmt.Sprint(opts.Prompt[:first], opts.CacheKey), rows, min(max(opts.MaxReused, 0), len(rows)))
	reused, _ := s.cached.Length()
	s.taps = e.weights.Backend.Alloc(eagleBacklog, len(e.info.Taps)*e.info.HiddenSize)
	return s, reused, nil
}

// publish needs the cached rows to have been waited for.
func (s *eagleSequence) publish() {
	if cached, _ := s.cached.Length(); cached+len(s.tokens) >= s.prompt {
		s.cached.Publish()
	}
}

func (s *eagleSequence) Observe(ctx context.Context, seen speculative.Observation) error {
	last := len(seen.Tokens) - 1
	if s.cached == nil || s.head.closed || last < 0 || len(seen.HiddenRows) != len(seen.Tokens) || seen.Hidden == nil {
		return fmt.Errorf("%w: the sequence is closed, or the observation lacks hidden states", speculative.ErrInvalid)
	}
	tokens, rows := append(slices.Clone(seen.Tokens[1:]), seen.Next), seen.HiddenRows
	if seen.Prefill { // a prompt's cost belongs to prefill, not to the first proposal
		if err := s.enqueue(ctx, tokens[:last], seen.Hidden, rows[:last], 0); err != nil {
			return err
		}
		if err := s.flush(ctx); err != nil {
			return err
		}
		tokens, rows = tokens[last:], rows[last:]
	}
	least := 0
	if s.head.info.Queue.Device != nil && !seen.Prefill { // so that a card does the same work whatever was accepted
		least, _ = seen.Hidden.Shape()
	}
	if err := s.enqueue(ctx, tokens, seen.Hidden, rows, least); err != nil {
		return err
	}
	s.publish()
	return nil
}

// enqueue pairs each token with the taps of the one before it, in the given rows of hidden.
// It copies at least so many rows, if there is room.
func (s *eagleSequence) enqueue(ctx context.Context, tokens []int, hidden speculative.Rows, rows []int, least int) error {
	for len(tokens) > 0 {
		if len(s.tokens) == eagleBacklog {
			if err := s.flush(ctx); err != nil {
				return err
			}
		}
		room := s.taps.Slice(len(s.tokens), min(len(s.tokens)+max(len(tokens), least), eagleBacklog))
		count := min(len(tokens), eagleBacklog-len(s.tokens))
		if err := gather(ctx, s.head.weights.Backend, room, hidden, padded(rows[:count], room.Rows)); err != nil {
			return err
		}
		s.tokens = append(s.tokens, tokens[:count]...)
		tokens, rows = tokens[count:], rows[count:]
	}
	return nil
}

// padded repeats the last value up to a length.
func padded(values []int, length int) []int {
	return append(slices.Clip(values), slices.Repeat(values[len(values)-1:], max(length-len(values), 0))...)
}

// gather copies rows of src to dst, through the host only if src lives elsewhere.
func gather(ctx context.Context, b backend.Backend, dst backend.Tensor, src speculative.Rows, rows []int) error {
	count, width := src.Shape()
	if width != dst.Cols || slices.Min(rows) < 0 || slices.Max(rows) >= count {
		return fmt.Errorf("%w: %d hidden states of %d values do not fit the observation", speculative.ErrInvalid, count, width)
	}
	if resident, ok := src.(backend.Resident); ok {
		if home, tensor := resident.Resident(); home == b {
			b.Gather(dst, tensor, rows)
			return nil
		}
	}
	values := make([]float32, len(rows)*width)
	for i, row := range rows {
		if err := src.Read(ctx, row, values[i*width:][:width]); err != nil {
			return err
		}
	}
	b.Write(dst, values)
	return nil
}

func (s *eagleSequence) flush(ctx context.Context) error {
	if len(s.tokens) == 0 {
		return nil
	}
	place, err := s.placeBacklog(0)
	if err != nil {
		return err
	}
	states, _ := s.head.runBacklogs([]*eagleSequence{s}, []cache.Rows{place})
	s.head.weights.Backend.Free(states)
	return s.head.weights.Sync(ctx)
}

// placeBacklog pads the backlog to at least so many rows, if the cache has room.
func (s *eagleSequence) placeBacklog(least int) (cache.Rows, error) {
	tokens := padded(s.tokens, least)
	rows, err := s.cached.Extend(tokens, speculative.Chain(speculative.Root, len(tokens)), 0)
	if err != nil && len(tokens) > len(s.tokens) {
		return s.placeBacklog(0)
	}
	return rows, err
}

// runBacklogs runs and commits the sequences' waiting rows in one pass, at their places in batch.
// It returns a new tensor with the outputs, and the last row of each sequence that is not padding.
func (e *Eagle) runBacklogs(sequences []*eagleSequence, batch []cache.Rows) (states backend.Tensor, lastRows []int) {
	var ids []int
	for i, s := range sequences {
		ids, lastRows = append(ids, padded(s.tokens, batch[i].Len())...), append(lastRows, len(ids)+len(s.tokens)-1)
	}
	b := e.weights.Backend
	states = b.Alloc(len(ids), e.config.Shape().HiddenSize)
	taps, tokens := b.Alloc(len(ids), sequences[0].taps.Cols), nn.Tokens{IDs: ids}
	defer b.Free(taps)
	for i, s := range sequences {
		first := lastRows[i] + 1 - len(s.tokens)
		b.Gather(taps.Slice(first, first+batch[i].Len()), s.taps, padded(speculative.Chain(0, len(s.tokens)), batch[i].Len()))
	}
	if e.info.Queue.Device != nil {
		tokens = nn.WriteTokens(b, b.Alloc(len(ids), 1), ids)
		defer b.Free(tokens.OnDevice)
	}
	e.net.Fuse(states, taps)
	e.advance(states, tokens, batch)
	for _, s := range sequences {
		s.cached.Keep(len(s.tokens))
		s.tokens = s.tokens[:0]
	}
	return states, lastRows
}

// advance is a routine if its tokens are on the device.
func (e *Eagle) advance(states backend.Tensor, tokens nn.Tokens, batch []cache.Rows) {
	pass := e.weights.NewPass(batch)
	work := func() { e.net.Advance(pass, states, tokens) }
	if tokens.IDs == nil {
		pass.Repeat(e.weights.Backend, e, []backend.Tensor{states, tokens.OnDevice}, work)
	} else {
		work()
	}
	_ = pass.End() // only an expansion can fail there
}

func (s *eagleSequence) Close() error {
	if s.cached != nil {
		s.cached.Close()
		s.head.weights.Backend.Free(s.taps)
		s.cached = nil
	}
	return nil
}
