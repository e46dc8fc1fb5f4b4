package draft

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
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
	if err := s.enqueue(ctx, seen.Tokens[1:], seen.Hidden, seen.HiddenRows[:last]); err != nil {
		return err
	}
	if seen.Prefill { // a prompt's cost belongs to prefill, not to the first proposal
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	if err := s.enqueue(ctx, []int{seen.Next}, seen.Hidden, seen.HiddenRows[last:]); err != nil {
		return err
	}
	s.publish()
	return nil
}

// enqueue pairs each token with the taps of the one before it, in the given rows of hidden.
func (s *eagleSequence) enqueue(ctx context.Context, tokens []int, hidden speculative.Rows, rows []int) error {
	for len(tokens) > 0 {
		if len(s.tokens) == eagleBacklog {
			if err := s.flush(ctx); err != nil {
				return err
			}
		}
		count := min(len(tokens), eagleBacklog-len(s.tokens))
		if err := gather(ctx, s.head.weights.Backend, s.taps.Slice(len(s.tokens), len(s.tokens)+count), hidden, rows[:count]); err != nil {
			return err
		}
		s.tokens = append(s.tokens, tokens[:count]...)
		tokens, rows = tokens[count:], rows[count:]
	}
	return nil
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
	place, err := s.placeBacklog()
	if err != nil {
		return err
	}
	s.head.weights.Backend.Free(s.head.runBacklogs([]*eagleSequence{s}, []cache.Rows{place}))
	return s.head.weights.Sync(ctx)
}

func (s *eagleSequence) placeBacklog() (cache.Rows, error) {
	return s.cached.Extend(s.tokens, speculative.Chain(speculative.Root, len(s.tokens)), 0)
}

// runBacklogs runs and commits the sequences' waiting rows in one pass, at their places in batch.
// It returns a new tensor with the output of each sequence's last row.
func (e *Eagle) runBacklogs(sequences []*eagleSequence, batch []cache.Rows) backend.Tensor {
	var tokens, lastRows []int
	for _, s := range sequences {
		tokens = append(tokens, s.tokens...)
		lastRows = append(lastRows, len(tokens)-1)
	}
	b, hidden := e.weights.Backend, e.config.Shape().HiddenSize
	taps, states := b.Alloc(len(tokens), sequences[0].taps.Cols), b.Alloc(len(tokens), hidden)
	defer b.Free(taps, states)
	for i, s := range sequences {
		b.Copy(taps.Slice(lastRows[i]+1-len(s.tokens), lastRows[i]+1), s.taps.Slice(0, len(s.tokens)))
	}
	e.net.Fuse(states, taps)
	e.advance(states, tokens, batch)
	for _, s := range sequences {
		s.cached.Keep(len(s.tokens))
		s.tokens = s.tokens[:0]
	}
	outputs := b.Alloc(len(sequences), hidden)
	b.Gather(outputs, states, lastRows)
	return outputs
}

func (e *Eagle) advance(states backend.Tensor, tokens []int, batch []cache.Rows) {
	pass := e.weights.NewPass(batch)
	e.net.Advance(pass, states, tokens)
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
