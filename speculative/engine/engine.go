// Package engine is eaglet's front door: it opens a model and its draft, and
// streams text from them.
//
// An [Engine] may be called from any goroutine. It serves one request at a time,
// and the others wait their turn, so do not start one inside another's loop.
package engine

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

// ErrClosed ends requests to an engine that was closed.
var ErrClosed = errors.New("the engine is closed")

// Config gives [New] the parts around a target. The zero value decodes token ids greedily.
type Config struct {
	// Decoder holds the draft, the verifier and the limits.
	Decoder speculative.Options
	// Tokenizer is needed for text, and Template for Chat.
	Tokenizer *chat.Tokenizer
	Template  *chat.Template
	Defaults  Defaults
}

// Defaults fill in what a [Request] leaves out.
type Defaults struct {
	Sampling  speculative.Sampling
	MaxTokens int
	EndTokens []int
}

// Info describes an engine.
type Info struct {
	// Backend and Draft are for people to read, and are set by [Open]. For an EAGLE
	// head, Draft says which hidden states it taps and why.
	Backend, Draft string
	// Taps lists those states, as inputs of the target's layers.
	Taps []int
	// Skipped lists the model's tensors that decoding text does not need, such as a vision tower's.
	Skipped []string
	// MaxContext limits prompt plus output, in tokens.
	MaxContext int
	// HasTokenizer is set if the engine takes and gives text, and not only token ids.
	HasTokenizer bool
	Defaults     Defaults
}

// An Engine generates text with a target and a draft.
type Engine struct {
	info      Info
	tokenizer *chat.Tokenizer
	template  *chat.Template
	// These say why tokenizer or template is nil.
	noTokenizer, noTemplate error

	turn     chan struct{} // held by the request being served
	lifetime context.Context
	end      context.CancelFunc

	// mu is held for each round, and not while a caller handles its output. After
	// Open it is the backend's lock, since other engines may share that.
	mu        sync.Locker
	decoder   *speculative.Decoder
	active    *speculative.Generation
	owned     []io.Closer // closed last to first
	diagnosis diagnosis
}

// New returns an engine over any target. It does not take ownership of the target or the draft.
func New(target speculative.Target, config Config) (*Engine, error) {
	decoder, err := speculative.NewDecoder(target, config.Decoder)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		info:      Info{MaxContext: config.Decoder.MaxContext, HasTokenizer: config.Tokenizer != nil, Defaults: config.Defaults}.clone(),
		tokenizer: config.Tokenizer, template: config.Template, noTokenizer: ErrNoTokenizer, noTemplate: chat.ErrNoTemplate,
		turn: make(chan struct{}, 1), mu: new(sync.Mutex), decoder: decoder,
	}
	if e.info.MaxContext == 0 {
		e.info.MaxContext = target.Info().MaxContext
	}
	if draft := config.Decoder.Draft; draft != nil {
		e.info.Taps = draft.Info().Taps
	}
	e.lifetime, e.end = context.WithCancel(context.Background())
	return e, nil
}

// Info returns a description that the caller may change.
func (e *Engine) Info() Info { return e.info.clone() }

func (i Info) clone() Info {
	i.Taps, i.Defaults.EndTokens = slices.Clone(i.Taps), slices.Clone(i.Defaults.EndTokens)
	i.Skipped, i.Defaults.Sampling.Bias = slices.Clone(i.Skipped), maps.Clone(i.Defaults.Sampling.Bias)
	return i
}

// Close ends all requests with [ErrClosed], and releases what [Open] opened.
// Further calls do nothing.
func (e *Engine) Close() error {
	e.end()
	e.mu.Lock()
	defer e.mu.Unlock()
	err := errors.Join(e.closeActive(), closeAll(e.owned))
	e.owned = nil
	return err
}

func (e *Engine) closeActive() error {
	active := e.active
	if active == nil {
		return nil
	}
	e.active = nil
	return active.Close()
}

func closeAll(closers []io.Closer) (err error) {
	for _, closer := range slices.Backward(closers) {
		err = errors.Join(err, closer.Close())
	}
	return err
}
