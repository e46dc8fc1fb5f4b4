package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/drafts"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/target"
)

// An opening holds an engine's parts while they are being loaded.
type opening struct {
	Options
	model              string
	modelDir, draftDir string
	// lacksTokenizers is set if a folder may hold only headers and configs.
	lacksTokenizers bool

	backend                 backend.Backend
	target                  *target.Model
	config                  Config
	noTokenizer, noTemplate error
	draftName               string   // for Info
	skipped                 []string // by both the model and its draft
	// optionalDraft is set if the model's own draft is in use only as the default. declined says why it was not
	// used.
	optionalDraft bool
	declined      error

	// before is what other engines were using of each device. memory is [Devices.Memory], and is set only for a
	// plan.
	before []placement.Usage
	memory []int64

	parts    []drafts.Part
	owned    []io.Closer
	suspects []suspect
}

// Open loads a model and its draft, and returns an engine that is ready for requests. The caller must call
// [Engine.Close]. ctx applies only to opening, so the engine may outlive it.
//
// model is a folder that holds a Hugging Face checkpoint, or a hub name such as
// "HuggingFaceTB/SmolLM2-1.7B-Instruct". A name is downloaded on first use, as [Resolve] describes. Before it
// downloads any weights, Open checks that the model is supported, that the draft matches it, and that both fit
// the GPUs, if any.
//
// On a CPU, the weights are memory-mapped, so do not change their files while the engine is open. Only weights
// that need converting are read at once. A GPU backend copies all of them, which can take minutes.
// [HubOptions.Progress] and [Options.LoadProgress] report on both steps.
//
// If a GPU fails or lacks memory, [errors.As] finds a [backend.DriverError] or a [backend.MemoryError] in the
// error. That holds for the errors of requests too. [target.Open] lists the errors for a checkpoint that is
// damaged or not supported.
func Open(ctx context.Context, model string, opts Options) (e *Engine, err error) {
	o := newOpening(model, opts)
	if o.backend == nil {
		if o.backend, err = cpu.New(cpu.Options{Threads: o.Threads}); err != nil {
			return nil, err
		}
		o.owned = append(o.owned, o.backend)
	}
	if err = o.check(o.backend); err == nil {
		err = o.preflight(ctx)
	}
	if err == nil {
		err = o.fetch(ctx, Resolve)
	}
	o.backend.Lock()
	defer o.backend.Unlock()
	if err == nil {
		e, err = o.load(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, closeAll(o.owned))
	}
	o.Logger.InfoContext(ctx, "opened", "model", model, "backend", e.info.Backend, "draft", e.info.Draft,
		"max_context", e.info.MaxContext, "skipped_tensors", len(e.info.Skipped))
	return e, nil
}

func newOpening(model string, opts Options) *opening {
	opts.Hub.Logger = cmp.Or(opts.Hub.Logger, opts.Logger)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Arithmetic = cmp.Or(opts.Arithmetic, backend.ArithmeticAuto)
	return &opening{Options: opts, model: model, backend: opts.Backend}
}

func (o *opening) fetch(ctx context.Context, resolve func(context.Context, string, HubOptions) (string, error)) (err error) {
	if o.modelDir, err = resolve(ctx, o.model, o.Hub); err != nil || !o.draftIsCheckpoint() {
		return err
	}
	if o.draftDir, err = resolve(ctx, o.Draft, o.Hub); err != nil {
		return fmt.Errorf("the draft %w", err) // the error begins with the draft's name
	}
	return nil
}

func (o *opening) openParts(ctx context.Context) (speculative.Draft, error) {
	o.before = usageOf(o.backend)
	if err := o.openModel(ctx); errors.Is(err, errTemplate) {
		return nil, err
	} else if err != nil {
		return nil, inCheckpoint(err, "model", o.model)
	}
	return o.openDraft(ctx)
}

func (o *opening) load(ctx context.Context) (*Engine, error) {
	draft, err := o.openParts(ctx)
	if err != nil {
		return nil, err
	}
	if err := o.limitCaches(); err != nil {
		return nil, err
	}
	o.config.Limits = o.Limits
	o.config.Decoder = o.decoderOptions(draft)
	e, err := newEngine(o.target, o.config, o.backend, o.window())
	if err != nil {
		return nil, err
	}
	e.info.Backend, e.info.Draft, e.info.Skipped = o.backend.Name(), o.draftName, o.skipped
	e.noTokenizer, e.noTemplate, e.noVision = o.noTokenizer, o.noTemplate, o.target.CheckVision()
	e.owned, e.scheduler.reusesPrefixes = o.owned, !o.NoPrefixReuse
	e.diagnosis.modelDir, e.diagnosis.suspects = o.modelDir, o.suspects
	e.group = placement.GroupOf(o.backend)
	return e, nil
}

func (o *opening) decoderOptions(draft speculative.Draft) speculative.Options {
	history := 1 << 18
	if o.NoOutputHistory || o.NoPrefixReuse || o.CustomDraft != nil {
		history = 0
	}
	return speculative.Options{
		Draft: draft, OptionalDraft: o.optionalDraft, Verifier: o.Verifier, DraftTokens: o.DraftTokens,
		PromptLookup: o.CustomDraft == nil, OutputHistory: history,
		MaxContext: o.MaxContext, PrefillChunk: cmp.Or(o.window().chunk, o.PrefillChunk), Logger: o.Logger,
	}
}

func (o *opening) limitCaches() error {
	tokens, idle, err := o.sizeCaches()
	for _, p := range o.parts {
		err = cmp.Or(err, p.LimitCache(tokens, idle))
	}
	o.config.CacheTokens = tokens
	return err
}

func (o *opening) openModel(ctx context.Context) (err error) {
	o.target, err = target.Open(ctx, o.modelDir, target.Options{
		Backend: o.backend, Quantize: o.Quantize, RoundActivations: o.RoundActivations, CacheType: o.CacheType, ExpandPrompts: o.ExpandPrompts,
		Arithmetic: o.Arithmetic, StateCheckpoints: o.StateCheckpoints, LanguageModelOnly: o.LanguageModelOnly, Progress: o.loadProgress(o.model),
	})
	if err != nil {
		return err
	}
	o.adopt("model "+o.model, o.target)
	if vision, ok := o.target.Info().Vision.(*models.Vision); ok && vision.AssumesProcessor {
		o.Logger.WarnContext(ctx, "the model has no preprocessor_config.json, so images are prepared as for Moonshot's Kimi K2.5")
	}
	if err := o.openText(ctx); err != nil {
		return err
	}
	var ignored []string
	o.config.Defaults, ignored, err = readDefaults(o.modelDir, o.config.Tokenizer, o.target.Info().Vocabulary)
	if len(ignored) > 0 {
		o.Logger.WarnContext(ctx, "settings in "+generationFile+" are not supported, and are left out in whole or in part", "keys", ignored)
	}
	return err
}

// openText loads the tokenizer and the chat template. If one is missing or unsupported, only the requests that
// need it fail. A template that the options name must load.
func (o *opening) openText(ctx context.Context) error {
	switch o.config.Tokenizer, o.noTokenizer = chat.LoadTokenizer(o.modelDir); {
	case o.ChatTemplate != "":
		return o.replaceTemplate()
	case o.noTokenizer == nil:
		o.config.Template, o.noTemplate = chat.LoadTemplate(o.modelDir, o.config.Tokenizer)
	case errors.Is(o.noTokenizer, fs.ErrNotExist):
		o.noTokenizer = ErrNoTokenizer
	case errors.Is(o.noTokenizer, errors.ErrUnsupported):
		o.Logger.WarnContext(ctx, "the model takes only token ids", "cause", o.noTokenizer)
	default:
		return o.noTokenizer
	}
	return nil
}

func (o *opening) replaceTemplate() error {
	err := o.noTokenizer
	if errors.Is(err, fs.ErrNotExist) && o.lacksTokenizers {
		return nil
	}
	if err == nil {
		o.config.Template, err = chat.LoadTemplateFile(o.ChatTemplate, o.config.Tokenizer)
	}
	if err != nil {
		return invalidTemplate(err)
	}
	return nil
}

var errTemplate = errors.New("the chat template cannot be used")

func invalidTemplate(err error) error {
	return invalid(fmt.Errorf("%w, since %w", errTemplate, fault.Plain(err)))
}

// inCheckpoint adds the checkpoint's name to an error, unless the error already has a path inside it.
func inCheckpoint(err error, role, name string) error {
	if strings.Contains(err.Error(), filepath.Clean(name)+string(filepath.Separator)) {
		return fault.Plain(err)
	}
	return fault.In(err, "the %s %s", role, name)
}

func (o *opening) adopt(name string, p drafts.Part) {
	o.owned, o.suspects = append(o.owned, p), append(o.suspects, suspect{name, p.FindNotFinite})
	o.parts = append(o.parts, p)
}
