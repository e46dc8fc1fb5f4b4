package target

import (
	"context"
	"slices"
	"time"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/picture"
)

// An image goes from its file to pixels, and from those to features or an error.
type image struct {
	speculative.Image
	number   int // in its prompt, from 1
	key      imageKey
	pixels   *picture.RGB
	features *features
	err      error
}

func (i *image) end() int { return i.At + i.Tokens }

// A decoding turns a sequence's files into pixels on its own goroutine. No image is encoded until all are decoded,
// so that a damaged file is reported before any long work.
type decoding struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// checkImages reads only the files' headers.
func (m *Model) checkImages(opts speculative.SequenceOptions) (images []*image, err error) {
	for i, given := range opts.Images {
		width, height, err := picture.Size(given.File())
		if err != nil {
			return nil, unreadable(i+1, err)
		}
		if tokens := m.info.Vision.Tokens(width, height); tokens != given.Tokens {
			return nil, fault.Errorf(speculative.ErrInvalid, "image %d has %d placeholders, but its %d by %d pixels take %d", i+1, given.Tokens, width, height, tokens)
		}
		images = append(images, &image{Image: given, number: i + 1, key: imageKey{opts.CacheKey, given.Digest()}})
	}
	return images, nil
}

func unreadable(number int, err error) error {
	return fault.Mark(speculative.ErrInvalid, fault.In(err, "image %d", number))
}

// decode starts decoding the images whose features are not in the cache.
func (s *sequence) decode() *decoding {
	t := s.model.tower
	lacking := slices.DeleteFunc(slices.Clone(s.images), s.findFeatures)
	ctx, cancel := context.WithCancel(context.Background())
	d := &decoding{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		for i := 0; i < len(lacking) && d.err == nil; i++ {
			d.err = t.decode(ctx, lacking[i])
		}
	}()
	return d
}

func (t *tower) decode(ctx context.Context, i *image) error {
	select {
	case t.decoding <- struct{}{}:
		defer func() { <-t.decoding }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	pixels, err := picture.Decode(i.File())
	if err != nil {
		return unreadable(i.number, err)
	}
	i.pixels = t.config.Fit(pixels)
	return nil
}

// wait reports whether the decoding is done. It waits only long enough to keep a caller's loop from
// spinning, since the device is idle meanwhile, and other sequences may have work for it.
func (d *decoding) wait(ctx context.Context, limit time.Duration) (done bool, err error) {
	select {
	case <-d.done:
	case <-ctx.Done():
	case <-time.After(min(limit, time.Millisecond)):
	}
	select {
	case <-d.done:
		return true, d.err
	default:
		return false, ctx.Err()
	}
}

// findFeatures looks for the image's features in the cache, and reports whether it now has the rows that the
// sequence still needs.
func (s *sequence) findFeatures(i *image) bool {
	if committed, _ := s.cached.Length(); i.features == nil {
		i.features = s.model.tower.kept.find(i.key, max(committed-i.At, 0))
	}
	return i.features != nil
}

// Encode implements [speculative.ImageSequence].
func (s *sequence) Encode(ctx context.Context, tokens int, limit time.Duration) (ready bool, err error) {
	if err := s.usable(); err != nil || len(s.images) == 0 {
		return err == nil, err
	}
	if s.decoding == nil {
		s.decoding = s.decode()
	}
	for start, due := clock.Now(), limit <= 0; ; due = clock.Since(start) >= limit {
		next := slices.IndexFunc(s.images, func(i *image) bool { return i.At < tokens && !s.findFeatures(i) })
		if next < 0 {
			_, err := s.decoding.wait(ctx, 0)
			return err == nil, err
		}
		if done, err := s.decoding.wait(ctx, limit-clock.Since(start)); !done || err != nil {
			return false, err
		}
		if err := s.images[next].err; err != nil || due {
			return false, err
		}
		if err := s.model.tower.step(ctx, s.images[next]); err != nil {
			return false, err
		}
	}
}

// releaseImages drops the images that end within the given number of tokens.
func (s *sequence) releaseImages(tokens int) {
	s.images = slices.DeleteFunc(s.images, func(i *image) bool {
		passed := i.end() <= tokens
		if t := s.model.tower; passed && t.image == i {
			t.drop()
		}
		return passed
	})
}

// imageRows are consecutive rows of a pass whose inputs are an image's features, from its row first on.
type imageRows struct {
	span
	features *features
	first    int
}

// findImageRows takes a step's tokens, which begin at that row of the pass, and their positions.
func (s *sequence) findImageRows(row int, tokens, positions []int) (found []imageRows) {
	for n, position := range positions {
		at := slices.IndexFunc(s.images, func(i *image) bool { return position < i.end() })
		if at < 0 || position < s.images[at].At || tokens[n] != s.model.info.Vision.Token() {
			continue
		}
		next := imageRows{span{row + n, row + n + 1}, s.images[at].features, position - s.images[at].At}
		if last := len(found) - 1; last >= 0 && found[last].precedes(next) {
			found[last].to++
		} else {
			found = append(found, next)
		}
	}
	return found
}

func (r imageRows) precedes(next imageRows) bool {
	return r.features == next.features && r.to == next.from && r.first+r.to-r.from == next.first
}

// within returns the part that lies in those rows, counted from their first. It may be empty.
func (r imageRows) within(from, to int) imageRows {
	first, end := max(r.from, from), min(r.to, to)
	return imageRows{span{first - from, end - from}, r.features, r.first + first - r.from}
}

func (r imageRows) values() []float32 { return r.features.rows(r.first, r.first+r.to-r.from) }
