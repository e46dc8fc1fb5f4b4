package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A tower encodes a model's images, one at a time to bound the memory that they need. It works in short steps, so
// that other requests can decode in between.
type tower struct {
	config  *models.Vision
	model   *nn.Model
	weights *nn.Model // nil until they begin to load
	network *models.Tower
	loaded  bool

	image    *image // is being encoded, or nil
	encoding *models.Encoding
	// stepFlops is the work that takes about stepTime.
	stepFlops float64
	kept      featureCache
	// decoding is a semaphore that lets one file be decoded at a time, since that may take far more memory than the
	// result.
	decoding chan struct{}
}

const (
	stepTime   = 40 * time.Millisecond
	leastFlops = 1e7
)

// openTower sets tower or noTower. A model whose tower cannot run still serves text.
func (m *Model) openTower(ctx context.Context, dir string, opts Options) {
	config, err := models.ReadVision(dir)
	switch {
	case err == nil && config == nil:
		err = errors.New("it has no vision tower that eaglet runs")
	case opts.LanguageModelOnly || opts.AsDraft:
		err = errors.New("it was opened without its vision tower")
	case err == nil && !slices.ContainsFunc(m.skipped, config.Loads):
		err = errors.New("its checkpoint lacks the vision tower's tensors")
	case err == nil && config.Token() >= m.info.Vocabulary:
		err = fmt.Errorf("its image token, %d, is outside the vocabulary of %d", config.Token(), m.info.Vocabulary)
	}
	t := &tower{config: config, model: m.weights, stepFlops: leastFlops, decoding: make(chan struct{}, 1)}
	for err == nil && !t.loaded && placement.OnCards(opts.Backend) { // load now, before the cache takes the free memory
		err = t.load(ctx)
	}
	if err != nil {
		m.noTower = withoutImages(err)
		return
	}
	m.weights.Reserve(slices.DeleteFunc(m.Skipped(), func(tensor string) bool { return !config.Loads(tensor) }))
	m.tower, m.info.Vision, m.skipped = t, config, slices.DeleteFunc(m.skipped, config.Loads)
}

func withoutImages(cause error) error {
	return fault.Mark(speculative.ErrInvalid, fault.Errorf(errors.ErrUnsupported, "the model takes no images, since %w", fault.Plain(cause)))
}

// load does the next step of loading the tower. The first call's ctx must last until the tower is loaded.
func (t *tower) load(ctx context.Context) error {
	if t.weights == nil {
		t.weights = t.model.Part(ctx)
		t.network = t.config.Load(t.weights.Root())
		return nil
	} else if t.network.LoadBlock() {
		return nil
	}
	err := t.weights.Finish(func(tensor string) bool { return !t.config.Loads(tensor) })
	if t.loaded = err == nil; !t.loaded {
		err = errors.Join(err, t.weights.Close())
		t.weights, t.network = nil, nil
	}
	return err
}

// step does some work on the current image or, if there is none, starts on next. It returns only the error of ctx.
// Any other error is stored in the image, which may belong to another sequence.
func (t *tower) step(ctx context.Context, next *image) error {
	if t.image == nil {
		t.image = next
	}
	done, err := t.advance(ctx)
	if err != nil && ctx.Err() == nil {
		t.image.err = err
	}
	if done || err != nil {
		t.drop()
	}
	return ctx.Err()
}

func (t *tower) advance(ctx context.Context) (done bool, err error) {
	if !t.loaded {
		if err := t.load(context.WithoutCancel(ctx)); err != nil {
			return false, withoutImages(err)
		}
		return false, nil
	}
	if t.encoding == nil {
		t.encoding = t.network.Begin(t.image.pixels)
	}
	start := clock.Now()
	if !t.encoding.Step(t.stepFlops) {
		err := t.weights.Sync(ctx)
		t.stepFlops = max(t.stepFlops*min(stepTime.Seconds()/clock.Since(start).Seconds(), 2), leastFlops)
		return false, err
	}
	result := t.encoding.Features()
	values := make([]float32, result.Rows*result.Cols)
	if err := t.weights.Read(ctx, result, values); err != nil {
		return false, err
	}
	t.image.pixels, t.image.features = nil, &features{key: t.image.key, width: result.Cols, values: values}
	t.kept.add(t.image.features)
	return true, nil
}

// drop gives up the current image.
func (t *tower) drop() {
	if t.encoding != nil {
		t.encoding.Close()
	}
	t.image, t.encoding = nil, nil
}

func (t *tower) close() error {
	if t == nil || t.weights == nil {
		return nil
	}
	t.drop()
	t.kept = featureCache{}
	return t.weights.Close()
}
