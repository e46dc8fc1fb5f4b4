package target

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/paging"
	"github.com/eaglet/eaglet/speculative"
)

var errClosed = fmt.Errorf("%w: the model is closed", speculative.ErrInvalid)

type sequence struct {
	model *Model
	pages *paging.Sequence // nil once closed
	taps  []int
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
	if opts.ReuseLimit < 0 || opts.ReuseLimit > len(opts.Prompt) {
		return nil, 0, fmt.Errorf("%w: a reuse limit of %d for a prompt of %d", speculative.ErrInvalid, opts.ReuseLimit, len(opts.Prompt))
	}
	pages, reused := m.stack.Pages.Restore(opts.CacheKey, opts.Prompt[:opts.ReuseLimit])
	return &sequence{model: m, pages: pages, taps: slices.Clone(opts.Taps), text: slices.Clone(opts.Prompt[:reused])}, reused, nil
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
	committed, _ := s.pages.Length()
	if err := s.pages.Commit(path); err != nil {
		return err
	}
	for i, node := range path {
		s.text[committed+i] = s.text[committed+node]
	}
	if s.text = s.text[:committed+len(path)]; s.scored {
		s.pages.Publish(s.text)
	}
	return nil
}

func (s *sequence) Close() error {
	if s.pages != nil {
		s.pages.Truncate(0)
		s.pages = nil
	}
	return nil
}
