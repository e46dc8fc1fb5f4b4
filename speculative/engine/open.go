package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/target"
)

// An opening collects an engine's parts.
type opening struct {
	Options
	backend    backend.Backend
	target     *target.Model
	config     Config
	noTemplate error
	draftName  string // for Info

	tokenBytes int // of all caches
	owned      []io.Closer
	suspects   []suspect
}

// A part is a target or an EAGLE head.
type part interface {
	io.Closer
	CacheTokenBytes() int
	FindNotFinite(ctx context.Context) (tensor string, err error)
}

// Open returns an engine for a model, which is named as for [Resolve]. Weights are
// mapped and not read, unless they are to be packed. The caller must call Close.
func Open(ctx context.Context, model string, opts Options) (*Engine, error) {
	o := &opening{Options: opts, backend: opts.Backend}
	e, err := o.open(ctx, model)
	if err != nil {
		return nil, errors.Join(err, closeAll(o.owned))
	}
	if opts.Logger != nil {
		opts.Logger.InfoContext(ctx, "opened", "model", model, "backend", e.info.Backend, "draft", e.info.Draft, "max_context", e.info.MaxContext)
	}
	return e, nil
}

func (o *opening) open(ctx context.Context, model string) (*Engine, error) {
	if o.backend == nil {
		b, err := cpu.New(cpu.Options{Threads: o.Threads})
		if err != nil {
			return nil, err
		}
		o.backend, o.owned = b, append(o.owned, b)
	}
	if err := o.check(o.backend); err != nil {
		return nil, err
	}
	dir, err := Resolve(ctx, model, o.Hub)
	if err != nil {
		return nil, err
	}
	if err := o.openModel(ctx, model, dir); err != nil {
		return nil, fmt.Errorf("model %s: %w", model, err)
	}
	draft, err := o.openDraft(ctx, dir)
	if err != nil {
		return nil, err
	}
	maxContext, err := o.maxContext(o.target.Info().MaxContext, o.tokenBytes)
	if err != nil {
		return nil, err
	}
	o.config.Decoder = speculative.Options{
		Draft: draft, Verifier: o.Verifier, DraftTokens: o.DraftTokens,
		MaxContext: maxContext, PrefillChunk: o.PrefillChunk, Logger: o.Logger,
	}
	e, err := New(o.target, o.config)
	if err != nil {
		return nil, err
	}
	e.info.Backend, e.info.Draft = o.backend.Name(), o.draftName
	e.owned, e.diagnosis.suspects, e.noTemplate = o.owned, o.suspects, o.noTemplate
	return e, nil
}

func (o *opening) openModel(ctx context.Context, name, dir string) (err error) {
	o.target, err = target.Open(ctx, dir, target.Options{Backend: o.backend, Quantize: o.Quantize, CacheType: o.CacheType})
	if err != nil {
		return err
	}
	o.adopt("model "+name, o.target)
	if o.config.Tokenizer, err = loadTokenizer(dir); err != nil {
		return err
	}
	if o.config.Tokenizer != nil {
		// A template that cannot be used matters only to Chat.
		o.config.Template, o.noTemplate = chat.LoadTemplate(dir, o.config.Tokenizer)
	}
	o.config.Defaults, err = readDefaults(dir, o.config.Tokenizer)
	return err
}

func (o *opening) adopt(name string, p part) {
	o.owned, o.suspects = append(o.owned, p), append(o.suspects, suspect{name, p.FindNotFinite})
	o.tokenBytes += p.CacheTokenBytes()
}

// loadTokenizer returns nil for a folder that has none.
func loadTokenizer(dir string) (*chat.Tokenizer, error) {
	tokenizer, err := chat.LoadTokenizer(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return tokenizer, err
}
