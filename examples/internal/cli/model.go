package cli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

const (
	defaultModel = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
	defaultDraft = "HuggingFaceTB/SmolLM2-135M-Instruct"
	packings     = "none, int8, int4, fp8, mxfp4 or nvfp4"
)

var verifiers = map[string]speculative.Verifier{
	"gumbel": speculative.Gumbel{}, "rejection": speculative.Rejection{}, "block": speculative.Block{},
}

// Model holds the values of the model flags.
type Model struct {
	Name     string
	Options  engine.Options
	backend  backendChoice
	sharding sharding
	// launched is the group that a launcher's processes have formed.
	launched backend.Backend
}

// ModelFlags declares the flags that choose a model, its draft and their backend.
func ModelFlags() *Model { return ModelFlagsFor(defaultModel) }

// ModelFlagsFor is [ModelFlags] with another default for -model.
func ModelFlagsFor(name string) *Model {
	m := new(Model)
	o := &m.Options
	o.Hub.Logger = warnings(os.Stderr)
	flag.StringVar(&m.Name, "model", name, "a folder or a Hugging Face `name`, with @revision to pin it")
	flag.StringVar(&o.Draft, "draft", "", "a folder, a `name`, mtp, suffix or none (default "+defaultDraft+" for "+defaultModel+", else mtp if the model has such a layer, else suffix)")
	flag.IntVar(&o.DraftTokens, "draft-tokens", 0, "a fixed number of proposals in each round (default: adaptive)")
	flag.Func("draft-taps", "the `layers` whose inputs an EAGLE head or a block draft reads, such as 2,14,25 (default: from its config.json)", func(text string) (err error) {
		o.Taps, err = Ints(text)
		return err
	})
	flag.StringVar(&o.TapStream, "draft-tap-stream", "", "the `stream` of Kimi K3 that such a draft reads: prefix or attn_res (default: from its config.json)")
	flag.Float64Var(&o.RopeTheta, "draft-rope-theta", 0, "the rope_theta of an EAGLE head or a block draft (default: from its config.json)")
	flag.Float64Var(&o.AttentionFactor, "draft-attention-factor", 0, "such a draft's factor on YaRN's cosines and sines (default: from its config.json)")
	flag.Func("verifier", "`name`: gumbel, rejection or block (default gumbel)", func(name string) error {
		if o.Verifier = verifiers[name]; o.Verifier == nil {
			return errors.New("the choices are gumbel, rejection and block")
		}
		return nil
	})
	flag.StringVar(&o.ChatTemplate, "chat-template", "", "a `file` of Jinja source that replaces the model's chat template")
	flag.StringVar((*string)(&o.Quantize), "quantize", "none", "pack the model at load: "+packings)
	flag.BoolVar(&o.RoundActivations, "round-activations", false, "round activations by a quantized checkpoint's own rule")
	flag.StringVar((*string)(&o.DraftQuantize), "draft-quantize", "", "pack the draft at load: "+packings+" (default int8, but mtp follows -quantize)")
	flag.StringVar((*string)(&o.CacheType), "cache-type", "f16", "f32, f16, bf16 or fp8")
	ArithmeticFlag(&o.Arithmetic)
	flag.BoolVar(&o.ExpandPrompts, "expand-prompts", false, "run long prompts in latent attention's cheaper form, which changes the last bits")
	flag.IntVar(&o.MaxContext, "max-context", 0, "limit on prompt plus output, in tokens (default: the model's)")
	flag.Func("cache-size", "limit on the cache, in `bytes` or as 1.5GB or 512MiB", func(text string) (err error) {
		o.CacheSize, err = Bytes(text)
		return err
	})
	flag.IntVar(&o.StateCheckpoints, "state-checkpoints", 0, "the states that a recurrent model keeps for prefix reuse (default 32)")
	flag.BoolVar(&o.LanguageModelOnly, "language-model-only", false, "leave out the model's vision tower, and refuse images")
	flag.IntVar(&o.Limits.MaxImages, "max-images", 0, "limit on the images in a request (default 512)")
	flag.IntVar(&o.Limits.MaxImagePixels, "max-image-pixels", 0, "limit on an image's width times its height (default 134217728)")
	m.backend.declare()
	m.sharding.declare()
	flag.BoolVar(&o.Hub.Offline, "offline", false, "use only models that are already downloaded")
	return m
}

// WithModelGroups adds the groups of the flags that [ModelFlags] declares to a program's own.
func WithModelGroups(own ...Group) []Group {
	return append(own,
		Group{"Model", "model offline chat-template quantize round-activations arithmetic expand-prompts"},
		Group{"Draft", "draft draft-tokens draft-quantize draft-taps draft-tap-stream draft-rope-theta draft-attention-factor verifier"},
		Group{"Context and cache", "max-context cache-size cache-type state-checkpoints"},
		Group{"Images", "language-model-only max-images max-image-pixels"},
		Group{"Backend", "backend threads device gpu-memory no-graphs"},
		Group{"Several devices", "tp ep pp stage-layers rank-timeout no-nccl"},
	)
}

// ArithmeticFlag declares -arithmetic.
func ArithmeticFlag(a *backend.Arithmetic) {
	*a = backend.ArithmeticAuto
	flag.Func("arithmetic", "`name`: auto, in which a CPU may round activations to use its dot products, or f32 (default auto)", func(name string) error {
		if *a = backend.Arithmetic(name); name == "" || a.Check() != nil {
			return errors.New("the choices are auto and f32")
		}
		return nil
	})
}

// WithDraft returns the options, in which the default model has its own draft.
func (m *Model) WithDraft() engine.Options {
	opts := m.Options
	if opts.Draft == "" && opts.CustomDraft == nil && m.Name == defaultModel {
		opts.Draft = defaultDraft
	}
	return opts
}

// WithEngine opens the backend and the engine, calls use, and closes them.
func (m *Model) WithEngine(ctx context.Context, use func(*engine.Engine) error) error {
	b, err := m.OpenBackend(ctx)
	if err != nil {
		return err
	}
	e, err := m.Open(ctx, b)
	if err == nil {
		err = errors.Join(use(e), e.Close())
	}
	return errors.Join(err, b.Close())
}

// Open opens the engine on b. It shows what was opened on standard error.
func (m *Model) Open(ctx context.Context, b backend.Backend) (*engine.Engine, error) {
	opts := m.WithDraft()
	opts.Backend = b
	if err := CheckPositive(map[string]int64{"max-images": int64(opts.Limits.MaxImages), "max-image-pixels": int64(opts.Limits.MaxImagePixels)}); err != nil {
		return nil, err
	}
	e, err := OpenEngine(ctx, m.Name, opts)
	if err != nil {
		return nil, err
	}
	info := e.Info()
	fmt.Fprintf(os.Stderr, "model: %s on %s\ndraft: %s\n", m.Name, info.Backend, info.Draft)
	if len(info.Skipped) > 0 {
		fmt.Fprintf(os.Stderr, "skipped: %d tensors that text does not need, from %s to %s\n", len(info.Skipped), info.Skipped[0], info.Skipped[len(info.Skipped)-1])
	}
	fmt.Fprintln(os.Stderr)
	return e, nil
}

// OpenEngine is [engine.Open], with downloads, slow loads and later warnings on standard error.
func OpenEngine(ctx context.Context, name string, opts engine.Options) (*engine.Engine, error) {
	var progress ProgressLine
	defer progress.Finish()
	opts.Hub.Progress = func(p engine.Progress) { progress.Update("downloading "+p.Model, p.Done, p.Total) }
	opts.LoadProgress = func(p engine.Progress) { progress.Loading(p.Model, p.Done, p.Total) }
	opts.Logger, opts.Hub.Logger = progress.Logger(), progress.Logger()
	e, err := engine.Open(ctx, name, opts)
	return e, explainCard(err)
}

// OpenTarget opens a model as [OpenEngine] would, but alone, and returns its folder too.
func OpenTarget(ctx context.Context, name string, opts engine.Options) (m *target.Model, dir string, err error) {
	var progress ProgressLine
	defer progress.Finish()
	opts.Hub.Progress = func(p engine.Progress) { progress.Update("downloading "+p.Model, p.Done, p.Total) }
	opts.Hub.Logger = progress.Logger()
	if dir, err = engine.Resolve(ctx, name, opts.Hub); err != nil {
		return nil, "", err
	}
	m, err = target.Open(ctx, dir, target.Options{
		Backend: opts.Backend, Quantize: opts.Quantize, RoundActivations: opts.RoundActivations, CacheType: opts.CacheType,
		Arithmetic: cmp.Or(opts.Arithmetic, backend.ArithmeticAuto), ExpandPrompts: opts.ExpandPrompts,
		Progress: func(done, total int64) { progress.Loading(name, done, total) },
	})
	return m, dir, explainCard(err)
}

// Logits runs a text in one pass, and returns those after each of its last positions.
func Logits(ctx context.Context, m *target.Model, text []int, last int) (rows [][]float32, err error) {
	sequence, _, err := m.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return nil, err
	}
	step := speculative.Step{Sequence: sequence, Tokens: text, Parents: speculative.Chain(speculative.Root, len(text)), Outputs: last}
	result := m.Forward(ctx, []speculative.Step{step})[0]
	err = result.Err
	for i := 0; i < last && err == nil; i++ {
		rows = append(rows, make([]float32, m.Info().Vocabulary))
		err = result.Logits.Read(ctx, i, rows[i])
	}
	return rows, errors.Join(err, sequence.Close())
}

// Speed returns the tokens a second after the first token, or 0 if there were none.
func Speed(stats speculative.Stats) float64 {
	if stats.DecodeTime == 0 {
		return 0
	}
	return float64(stats.Rounds+stats.Accepted) / stats.DecodeTime.Seconds()
}

// PrintSummary ends a streamed answer, with its figures on standard error.
func PrintSummary(s *engine.Summary) {
	fmt.Println()
	fmt.Fprintf(os.Stderr, "\nprompt: %d tokens in %.2f s; output: %d tokens, %.1f tokens/s, AccLen %.2f\n",
		len(s.Prompt), s.Stats.PrefillTime.Seconds(), 1+s.Stats.Rounds+s.Stats.Accepted, Speed(s.Stats), s.Stats.AccLen())
}
