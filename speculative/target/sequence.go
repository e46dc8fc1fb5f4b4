package target

import (
	"context"
	"math"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

var errClosed = fault.Errorf(speculative.ErrInvalid, "the model is closed")

type sequence struct {
	model  *Model
	cached *cache.Sequence // nil once closed
	taps   []tap
	// images are those whose tokens are not all committed yet.
	images   []*image
	decoding *decoding // nil until one of them is needed
	// scored is set if the last pass returned logits. Those reveal any NaN in the cache, so only then may its pages
	// be shared.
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
	if len(opts.Images) > 0 && m.tower == nil {
		return nil, 0, m.noTower
	}
	if err := opts.Check(m.info); err != nil {
		return nil, 0, err
	}
	images, err := m.checkImages(opts)
	if err != nil {
		return nil, 0, err
	}
	s := &sequence{model: m, images: images, cached: m.weights.Cache.Open(opts.CacheKey, opts.Prompt, opts.Images, opts.MaxReused), taps: tapsOf(opts)}
	reused, _ := s.cached.Length()
	s.releaseImages(reused)
	return s, reused, nil
}

func (s *sequence) usable() error {
	switch {
	case s.model.closed:
		return errClosed
	case s.cached == nil || s.failed:
		return fault.Errorf(speculative.ErrInvalid, "the sequence is closed or has failed")
	}
	return nil
}

func (s *sequence) Commit(_ context.Context, path []int) error {
	if err := s.usable(); err != nil {
		return err
	}
	err := s.cached.Commit(path)
	if err == nil && s.scored {
		s.cached.Publish()
	}
	committed, _ := s.cached.Length()
	s.releaseImages(committed)
	return err
}

func (s *sequence) Close() error {
	if s.cached != nil {
		s.cached.Close()
		s.cached = nil
	}
	if s.releaseImages(math.MaxInt); s.decoding != nil {
		s.decoding.cancel()
	}
	return nil
}
