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
	return &sequence{model: m, pages: m.stack.Pages.NewSequence(), taps: slices.Clone(opts.Taps)}, 0, nil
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
	return s.pages.Commit(path)
}

func (s *sequence) Close() error {
	if s.pages != nil {
		s.pages.Truncate(0)
		s.pages = nil
	}
	return nil
}
