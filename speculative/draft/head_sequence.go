package draft

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// backlogRows is the most rows that wait for a proposal before they are run anyway.
const backlogRows = 64

// A headSequence caches only rows made from the target's true states. The newest
// of those wait in a backlog, to run in the pass that makes the next proposal.
type headSequence struct {
	memory memory
	head   *head
	cached *cache.Sequence // nil once closed
	tokens []int           // of the backlog
	taps   backend.Tensor  // a row for each of those
	// prompt is the length of the prompt. Once the target has passed it, the hidden states are known to be finite.
	prompt int
}

// Open implements [speculative.Draft].
func (h *head) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if h.closed {
		return nil, 0, errHeadClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, 0, err
	}
	// An EAGLE row is identified by the next token of the text, so the first token has no row and goes into the key.
	s, first := &headSequence{head: h, prompt: len(opts.Prompt)}, min(len(opts.Prompt), h.ahead)
	rows := opts.Prompt[first:]
	s.cached = h.weights.Cache.Open(fmt.Sprint(opts.Prompt[:first], opts.CacheKey), rows, opts.Images, min(max(opts.MaxReused, 0), len(rows)))
	reused, _ := s.cached.Length()
	s.taps = h.weights.Backend.Alloc(backlogRows, len(h.info.Taps)*h.info.HiddenSize)
	return s, reused, nil
}

// publish offers the cached rows for reuse once the prompt is complete. The backend must have finished writing them.
func (s *headSequence) publish() {
	if cached, _ := s.cached.Length(); cached+len(s.tokens) >= s.prompt {
		s.cached.Publish()
	}
}

func (s *headSequence) Observe(ctx context.Context, seen speculative.Observation) error {
	last := len(seen.Tokens) - 1
	if s.cached == nil || s.head.closed || last < 0 || len(seen.HiddenRows) != len(seen.Tokens) || seen.Hidden == nil {
		return fault.Errorf(speculative.ErrInvalid, "the sequence is closed, or the observation lacks hidden states")
	}
	tokens, rows := append(slices.Clone(seen.Tokens), seen.Next)[s.head.ahead:][:last+1], seen.HiddenRows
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

// enqueue adds tokens to the backlog, each with its row of hidden. It pads the copy to least rows, if there is room.
func (s *headSequence) enqueue(ctx context.Context, tokens []int, hidden speculative.Rows, rows []int, least int) error {
	for len(tokens) > 0 {
		if len(s.tokens) == backlogRows {
			if err := s.flush(ctx); err != nil {
				return err
			}
		}
		room := s.taps.Slice(len(s.tokens), min(len(s.tokens)+max(len(tokens), least), backlogRows))
		count := min(len(tokens), backlogRows-len(s.tokens))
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
		return fault.Errorf(speculative.ErrInvalid, "%d hidden states of %d values do not fit the observation", count, width)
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

func (s *headSequence) flush(ctx context.Context) error {
	if len(s.tokens) == 0 {
		return nil
	}
	place, err := s.placeBacklog(0)
	if err != nil {
		return err
	}
	s.head.catchUp([]*headSequence{s}, []cache.Rows{place})
	return s.head.weights.Sync(ctx)
}

// placeBacklog reserves the backlog's rows in the cache. It pads them to least rows, if the cache has room.
func (s *headSequence) placeBacklog(least int) (cache.Rows, error) {
	tokens := padded(s.tokens, least)
	rows, err := s.cached.Extend(tokens, speculative.Chain(speculative.Root, len(tokens)), 0)
	if err != nil && len(tokens) > len(s.tokens) {
		return s.placeBacklog(0)
	}
	return rows, err
}

// withBacklogs calls run with the sequences' waiting rows, padded to fill their places in batch, and then
// commits them. It returns the last row of each sequence that is not padding.
func (h *head) withBacklogs(sequences []*headSequence, batch []cache.Rows, run func(taps backend.Tensor, tokens []int)) (lastRows []int) {
	var ids []int
	for i, s := range sequences {
		ids, lastRows = append(ids, padded(s.tokens, batch[i].Len())...), append(lastRows, len(ids)+len(s.tokens)-1)
	}
	b := h.weights.Backend
	taps := b.Alloc(len(ids), sequences[0].taps.Cols)
	defer b.Free(taps)
	for i, s := range sequences {
		first := lastRows[i] + 1 - len(s.tokens)
		b.Gather(taps.Slice(first, first+batch[i].Len()), s.taps, padded(speculative.Chain(0, len(s.tokens)), batch[i].Len()))
	}
	run(taps, ids)
	for _, s := range sequences {
		s.cached.Keep(len(s.tokens))
		s.tokens = s.tokens[:0]
	}
	return lastRows
}

// tokensFor returns ids in the form that suits the backend. The caller must free their OnDevice.
func (h *head) tokensFor(ids []int) nn.Tokens {
	if b := h.weights.Backend; h.info.Queue.Device != nil {
		return nn.WriteTokens(b, b.Alloc(len(ids), 1), ids)
	}
	return nn.Tokens{IDs: ids}
}

// run queues a pass over the rows. On a GPU, a pass with a key is recorded over the given tensors, so that it can be
// replayed.
func (h *head) run(batch []cache.Rows, key any, tensors []backend.Tensor, work func(*nn.Pass)) {
	pass := h.weights.NewPass(batch)
	if h.info.Queue.Device != nil && key != nil {
		pass.Repeat(h.weights.Backend, key, tensors, func() { work(pass) })
	} else {
		work(pass)
	}
	_ = pass.End() // only an expansion can fail there
}

func (s *headSequence) Close() error {
	if s.cached != nil {
		s.cached.Close()
		s.head.weights.Backend.Free(s.taps)
		s.cached = nil
	}
	return nil
}
