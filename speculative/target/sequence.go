package target

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/kda"
	"github.com/eaglet/eaglet/speculative/internal/paging"
)

var errClosed = fmt.Errorf("%w: the model is closed", speculative.ErrInvalid)

type sequence struct {
	model *Model
	pages *paging.Sequence // nil once closed
	state *kda.Sequence    // nil without recurrent layers
	taps  []int
	// settled counts the tentative tokens that the next commit must keep.
	settled int
	// text is the committed tokens, and then the tentative ones.
	text []int
	// scored is set if the last pass had outputs, which show NaN anywhere in the cache.
	scored bool
	// failed is set when a pass left tentative tokens unwritten.
	failed bool
}

// Open implements [speculative.Target].
func (m *Model) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	if m.closed {
		return nil, 0, errClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, 0, err
	}
	for _, tap := range opts.Taps {
		if tap < 0 || tap >= m.info.Layers {
			return nil, 0, fmt.Errorf("%w: tap %d is outside layers 0 to %d", speculative.ErrInvalid, tap, m.info.Layers-1)
		}
	}
	if opts.MaxReused < 0 || opts.MaxReused > len(opts.Prompt) {
		return nil, 0, fmt.Errorf("%w: a reuse limit of %d for a prompt of %d", speculative.ErrInvalid, opts.MaxReused, len(opts.Prompt))
	}
	s := &sequence{model: m, taps: slices.Clone(opts.Taps)}
	if s.pages, _ = m.stack.Pages.Restore(opts.CacheKey, opts.Prompt[:opts.MaxReused]); m.stack.States != nil {
		s.state = m.stack.States.Open(s.pages, len(opts.Prompt))
	}
	reused, _ := s.pages.Length()
	s.text = slices.Clone(opts.Prompt[:reused])
	return s, reused, nil
}

func (s *sequence) usable() error {
	switch {
	case s.model.closed:
		return errClosed
	case s.pages == nil || s.failed:
		return fmt.Errorf("%w: the sequence is closed or has failed", speculative.ErrInvalid)
	}
	return nil
}

func (s *sequence) Commit(_ context.Context, path []int) error {
	if err := s.usable(); err != nil {
		return err
	}
	if len(path) < s.settled {
		return fmt.Errorf("%w: the path %v lacks some of the %d settled tokens", speculative.ErrInvalid, path, s.settled)
	}
	committed, _ := s.pages.Length()
	if err := s.pages.Commit(path); err != nil {
		return err
	}
	for i, node := range path {
		s.text[committed+i] = s.text[committed+node]
	}
	if s.text, s.settled = s.text[:committed+len(path)], 0; s.scored {
		s.pages.Publish(s.text)
	}
	if s.state != nil {
		if s.state.Commit(path); s.scored {
			s.state.Publish()
		}
	}
	return nil
}

func (s *sequence) Close() error {
	if s.pages != nil {
		s.pages.Truncate(0)
	}
	if s.state != nil {
		s.state.Close()
	}
	s.pages, s.state = nil, nil
	return nil
}
