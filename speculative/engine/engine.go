// Package engine is where most programs start: it opens a model and its draft, and
// streams text from them.
//
// An [Engine] may be called from any goroutine, and runs its requests together, a
// round at a time. On a bit-exact target, a request's output does not depend on the others.
package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
	"github.com/eaglet/eaglet/speculative/internal/buffers"
)

var (
	// ErrClosed refuses requests to an engine that is closing, and ends those that [Engine.Shutdown] gave up on.
	ErrClosed = errors.New("the engine is closed")
	// ErrQueueFull refuses a request while [Limits.MaxQueued] others wait.
	ErrQueueFull = errors.New("the queue is full")

	errZeroEngine = invalid(errors.New("the engine did not come from Open or New"))
)

// Config gives [New] the parts around a target. The zero value decodes token ids greedily.
type Config struct {
	// Decoder holds the draft, the verifier and the limits of one request.
	Decoder speculative.Options
	// Tokenizer is needed for text, and Template as well for Chat. Package chat loads both
	// from a folder, such as [Resolve] returns.
	Tokenizer *chat.Tokenizer
	Template  *chat.Template
	// Defaults without EndTokens take the tokenizer's.
	Defaults Defaults
	Limits   Limits
	// CacheTokens, if set, is what the target can hold for all requests together, in
	// pages of 32. It also lowers the limit on one request.
	CacheTokens int
}

// Info describes an engine.
type Info struct {
	// Backend and Draft are for people to read, and are set by [Open]. For an EAGLE
	// head, Draft says which hidden states it taps and why.
	Backend, Draft string
	// Taps lists those states, as in [speculative.SequenceOptions].
	Taps []int
	// Skipped lists the model's tensors that the engine does without, such as those of a vision tower that it cannot run.
	Skipped []string
	// Images is set if messages may have images.
	Images bool
	// Vocabulary bounds token ids, and MaxContext the tokens of prompt plus output.
	Vocabulary, MaxContext int
	Defaults               Defaults
	// Limits has its defaults filled in.
	Limits Limits
}

// An Engine generates text with a target and a draft. It has a goroutine only while there is work.
// Only Close frees what [Open] has loaded; the garbage collector does not.
type Engine struct {
	info      Info
	tokenizer *chat.Tokenizer
	template  *chat.Template
	vision    speculative.Vision
	// These say why one of those three is nil.
	noTokenizer, noTemplate, noVision error
	// vocabulary indexes the tokenizer's tokens when a grammar first needs them.
	vocabulary func() *grammar.Vocabulary

	scheduler *scheduler
	group     placement.Group // nil on one device
	diagnosis diagnosis
	owned     []io.Closer // closed last to first, under the scheduler's device lock

	handlerBuffers //nolint:unused // package buffers calls its method
}

// handlerBuffers is what all the HTTP handlers over an engine count together.
type handlerBuffers = buffers.Holder //nolint:unused // the linter misses an alias that is embedded

// New returns an engine over any target. It does not take ownership of the target or the
// draft, and calls them from one goroutine at a time.
func New(target speculative.Target, config Config) (*Engine, error) {
	if config.Tokenizer == nil && config.Template != nil {
		return nil, invalid(errors.New("the config has a Template but no Tokenizer"))
	}
	if config.Tokenizer != nil && len(config.Defaults.EndTokens) == 0 {
		config.Defaults.EndTokens = config.Tokenizer.EndTokens()
	}
	return newEngine(target, config, new(sync.Mutex), window{})
}

func newEngine(target speculative.Target, config Config, device sync.Locker, w window) (*Engine, error) {
	limits, err := config.Limits.withDefaults()
	if err != nil {
		return nil, err
	}
	opts := guarded(config.Decoder)
	if _, err := speculative.NewDecoder(target, opts); err != nil {
		return nil, err
	}
	cacheTokens, err := wholePages(config.CacheTokens)
	if err != nil {
		return nil, err
	}
	if opts.MaxContext = cmp.Or(opts.MaxContext, target.Info().MaxContext); cacheTokens > 0 {
		opts.MaxContext = w.longestText(opts.MaxContext, cacheTokens)
	}
	decoder, err := speculative.NewDecoder(target, opts)
	if err != nil {
		return nil, err
	}
	if config.Defaults.MaxLength >= opts.MaxContext { // which limits nothing
		config.Defaults.MaxLength = 0
	}
	e := &Engine{
		info:      Info{Vocabulary: target.Info().Vocabulary, MaxContext: opts.MaxContext, Images: target.Info().Vision != nil, Defaults: config.Defaults, Limits: limits}.clone(),
		tokenizer: config.Tokenizer, template: config.Template, vision: target.Info().Vision, noVision: errTextOnly,
		noTokenizer: fault.Errorf(ErrNoTokenizer, "the config has no tokenizer, so the engine takes only token ids"), noTemplate: fault.Errorf(chat.ErrNoTemplate, "the config has no chat template, so the engine cannot chat"),
		scheduler: &scheduler{
			decoder: decoder, device: device, limits: limits, cacheTokens: cacheTokens, window: w, reusesPrefixes: target.Info().PrefixReuse,
			logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), metrics: newMetrics(cacheTokens), drained: make(chan struct{}),
		},
	}
	e.vocabulary = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(e.tokenizer, e.info.Defaults.EndTokens) })
	if opts.Draft != nil {
		e.info.Taps = opts.Draft.Info().Taps
	}
	return e, nil
}

// Info returns a description that the caller may change. Its default sampling has a fresh seed.
func (e *Engine) Info() Info {
	info := e.info.clone()
	info.Defaults.Sampling.Seed = rand.Uint64()
	return info
}

func (i Info) clone() Info {
	i.Taps, i.Defaults.EndTokens, i.Defaults.Stop = slices.Clone(i.Taps), slices.Clone(i.Defaults.EndTokens), slices.Clone(i.Defaults.Stop)
	i.Skipped, i.Defaults.Sampling.Bias = slices.Clone(i.Skipped), maps.Clone(i.Defaults.Sampling.Bias)
	return i
}

// Tokenizer returns the model's, or why the engine takes only token ids.
func (e *Engine) Tokenizer() (*chat.Tokenizer, error) {
	if e.scheduler == nil {
		return nil, errZeroEngine
	} else if e.tokenizer == nil {
		return nil, invalid(e.noTokenizer)
	}
	return e.tokenizer, nil
}

// Template returns the model's chat template, or why there is none.
func (e *Engine) Template() (*chat.Template, error) {
	if _, err := e.Tokenizer(); err != nil {
		return nil, err
	} else if e.template == nil {
		return nil, invalid(e.noTemplate)
	}
	return e.template, nil
}

// Err returns nil while the engine takes requests. After that it returns [ErrClosed], or the
// fault that broke the engine: a failed device or rank, a file cut short, or a panic in the target.
func (e *Engine) Err() error {
	if e.scheduler == nil {
		return errZeroEngine
	}
	err := e.scheduler.err()
	if err == nil && e.group != nil { // which may fail while there is no request to see it
		return e.group.Err()
	}
	return err
}

// Close refuses new requests, lets those that were accepted finish whether or not they are
// being read, and then releases what [Open] opened. It may be called more than once.
func (e *Engine) Close() error { return e.Shutdown(context.Background()) }

// Shutdown is Close, but once ctx ends it ends the remaining requests with [ErrClosed].
func (e *Engine) Shutdown(ctx context.Context) error {
	if e == nil || e.scheduler == nil { // as when Close is deferred before Open's error is checked
		return errZeroEngine
	}
	s := e.scheduler
	s.close()
	select {
	case <-s.drained:
	case <-ctx.Done():
		s.abort(ErrClosed)
		<-s.drained
	}
	e.diagnosis.Lock() // which may be reading the weights
	defer e.diagnosis.Unlock()
	s.device.Lock()
	defer s.device.Unlock()
	owned := e.owned
	e.owned = nil
	return closeAll(owned)
}

func closeAll(closers []io.Closer) (err error) {
	for _, closer := range slices.Backward(closers) {
		err = errors.Join(err, closer.Close())
	}
	return err
}
