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
	// ErrClosed is the error of a request that comes after [Engine.Close] or [Engine.Shutdown], and of one that
	// Shutdown had to cancel.
	ErrClosed = errors.New("the engine is closed")
	// ErrQueueFull is the error of a request that comes while [Limits.MaxQueued] others are waiting. It is safe
	// to try that request again.
	ErrQueueFull = errors.New("the queue is full")

	errZeroEngine = invalid(errors.New("the engine did not come from Open or New"))
)

// Config holds what [New] needs besides the model. With the zero value, the engine takes only token ids, has no
// draft, and decodes greedily.
type Config struct {
	// Decoder holds the draft, the verifier and the limits of one request.
	Decoder speculative.Options
	// Tokenizer is needed to take and return text. [chat.LoadTokenizer] loads one from a folder, such as
	// [Resolve] returns.
	Tokenizer *chat.Tokenizer
	// Template is needed for [Engine.Chat], and requires a Tokenizer. [chat.LoadTemplate] loads one.
	Template *chat.Template
	// Defaults supply the settings that a request leaves out. If they have no EndTokens, the tokenizer's are
	// used.
	Defaults Defaults
	// Limits bounds the load on the engine.
	Limits Limits
	// CacheTokens is how many tokens the model's cache can hold for all requests together. It is rounded down
	// to a multiple of 32, and also limits the length of one request. 0 means no limit.
	CacheTokens int
}

// Info describes an engine and its model. [Engine.Info] returns it.
type Info struct {
	// Backend names the device that the model runs on. It is meant for people, and is empty after [New].
	Backend string
	// Draft names the draft and says how it was set up, such as which layers an EAGLE head reads. It is meant
	// for people, and is empty after [New].
	Draft string
	// Taps lists the model's hidden states that the draft reads, numbered as in [speculative.SequenceOptions].
	Taps []int
	// Skipped lists the tensors of the checkpoint that are not used, such as those of an unsupported vision
	// encoder.
	Skipped []string
	// Images reports whether messages may contain images.
	Images bool
	// Vocabulary is the number of token ids. Valid ids run from 0 to Vocabulary-1.
	Vocabulary int
	// MaxContext is the most tokens that the prompt and the output of one request may have together.
	MaxContext int
	// Defaults holds the settings that apply where a [Request] leaves them out.
	Defaults Defaults
	// Limits holds the limits in force, with their defaults filled in.
	Limits Limits
}

// An Engine generates text with one model and its draft. Create it with [Open] or [New]. It is safe for
// concurrent use.
//
// A new request joins the running ones at the next round. The engine measures its own speed to choose how many
// tokens to draft, so keep one engine for the life of the program. You must call [Engine.Close], because the
// garbage collector does not free the model.
type Engine struct {
	info      Info
	tokenizer *chat.Tokenizer
	template  *chat.Template
	vision    speculative.Vision
	// These errors say why tokenizer, template or vision is nil.
	noTokenizer, noTemplate, noVision error
	// vocabulary indexes the tokenizer's tokens when a grammar first needs them.
	vocabulary func() *grammar.Vocabulary

	scheduler *scheduler
	group     placement.Group // nil on one device
	diagnosis diagnosis
	owned     []io.Closer // closed last to first, under the scheduler's device lock

	handlerBuffers //nolint:unused // package buffers calls its method
}

// handlerBuffers counts the memory that all the HTTP handlers of one engine hold.
type handlerBuffers = buffers.Holder //nolint:unused // the linter misses an alias that is embedded

// New returns an engine over any implementation of [speculative.Target], such as a model in another runtime. To
// run a Hugging Face checkpoint, use [Open] instead.
//
// The engine calls the target and the draft from one goroutine at a time. It does not close them, so close them
// yourself after the engine.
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
	if config.Defaults.MaxLength >= opts.MaxContext { // the context is the tighter limit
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

// Info describes the engine. It returns a copy, which the caller may change. Defaults.Sampling has a new random
// seed at each call.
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

// Tokenizer returns the model's tokenizer. If there is none, the error says why, and the engine takes only
// token ids.
func (e *Engine) Tokenizer() (*chat.Tokenizer, error) {
	if e.scheduler == nil {
		return nil, errZeroEngine
	} else if e.tokenizer == nil {
		return nil, invalid(e.noTokenizer)
	}
	return e.tokenizer, nil
}

// Template returns the model's chat template. If there is none, the error says why, and [Engine.Chat] fails
// with it.
func (e *Engine) Template() (*chat.Template, error) {
	if _, err := e.Tokenizer(); err != nil {
		return nil, err
	} else if e.template == nil {
		return nil, invalid(e.noTemplate)
	}
	return e.template, nil
}

// Err returns nil while the engine accepts requests, so it suits a health check. After Close or Shutdown it
// returns [ErrClosed].
//
// Any other error means that the engine is broken: a device failed, a file of weights was truncated while in
// use, or the model panicked. All requests then fail with that cause. To recover, close the engine and open a
// new one.
func (e *Engine) Err() error {
	if e.scheduler == nil {
		return errZeroEngine
	}
	err := e.scheduler.err()
	if err == nil && e.group != nil { // a rank can fail while no request is running
		return e.group.Err()
	}
	return err
}

// Close refuses new requests, waits for the running and queued ones to finish, and then frees what [Open]
// loaded. Those requests finish even if nobody reads their streams. To limit the wait, use [Engine.Shutdown].
//
// Close may be called more than once, and after Shutdown.
func (e *Engine) Close() error { return e.Shutdown(context.Background()) }

// Shutdown is like [Engine.Close], but waits only until ctx ends. It then cancels the remaining requests, which
// fail with [ErrClosed], and frees the model. It returns an error only if freeing fails, and not because ctx
// ended.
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
	e.diagnosis.Lock() // a diagnosis may be reading the weights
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
