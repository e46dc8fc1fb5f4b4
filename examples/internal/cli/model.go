package cli

import (
	"errors"
	"flag"
	"os"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

const (
	defaultModel = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
	defaultDraft = "HuggingFaceTB/SmolLM2-135M-Instruct"
	formats      = "none, int8, int4, fp8, mxfp4 or nvfp4"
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
	// launched is the backend that spans the processes of an MPI launcher, or nil.
	launched backend.Backend
}

// ModelFlags declares the flags that choose a model, its draft and their backend.
func ModelFlags() *Model { return ModelFlagsFor(defaultModel) }

// ModelFlagsFor is [ModelFlags] with another default for -model.
func ModelFlagsFor(name string) *Model {
	m := new(Model)
	o := &m.Options
	o.Hub.Logger = warnings(os.Stderr)
	flag.StringVar(&m.Name, "model", name, "the model: a folder, or a Hugging Face `name` with an optional @revision")
	flag.StringVar(&o.Draft, "draft", "", "what proposes tokens: the folder or Hugging Face `name` of a draft model or head, mtp for the\n"+
		"model's own prediction layer, suffix for lookup in the text, or none (default: SmolLM2-135M-Instruct\n"+
		"for SmolLM2-1.7B-Instruct, else mtp if the model has such a layer, else suffix)")
	flag.IntVar(&o.DraftTokens, "draft-tokens", 0, "propose this many tokens in each round, up to 64 (default: whatever measures fastest)")
	flag.Func("draft-taps", "the `layers` whose inputs an EAGLE head or a block draft reads, such as 2,14,25 (default: from its config.json)", func(text string) (err error) {
		o.Taps, err = Ints(text)
		return err
	})
	flag.StringVar(&o.TapStream, "draft-tap-stream", "", "the `stream` of Kimi K3 that an EAGLE head or a block draft reads: prefix or attn_res (default: from\n"+
		"its config.json)")
	flag.Float64Var(&o.RopeTheta, "draft-rope-theta", 0, "the rope_theta of an EAGLE head or a block draft (default: from its config.json)")
	flag.Float64Var(&o.AttentionFactor, "draft-attention-factor", 0, "the YaRN attention_factor of an EAGLE head or a block draft (default: from its config.json)")
	flag.Func("verifier", "the `rule` that accepts proposals: gumbel, rejection or block; only gumbel gives the same text for a\n"+
		"seed with any draft (default gumbel)", func(name string) error {
		if o.Verifier = verifiers[name]; o.Verifier == nil {
			return errors.New("the choices are gumbel, rejection and block")
		}
		return nil
	})
	flag.StringVar(&o.ChatTemplate, "chat-template", "", "a `file` of Jinja source that replaces the model's chat template")
	flag.StringVar((*string)(&o.Quantize), "quantize", "none", "quantize the model to this `format` as it loads, which changes its output:\n"+formats)
	flag.BoolVar(&o.RoundActivations, "round-activations", false, "quantize activations too, as a quantized checkpoint's config prescribes")
	flag.StringVar((*string)(&o.DraftQuantize), "draft-quantize", "", "quantize the draft to this `format`, which changes only the speed:\n"+formats+" (default int8, but mtp follows -quantize)")
	flag.StringVar((*string)(&o.CacheType), "cache-type", "f16", "the number `format` of the KV cache: f32, f16, bf16 or fp8")
	ArithmeticFlag(&o.Arithmetic)
	flag.BoolVar(&o.ExpandPrompts, "expand-prompts", false, "speed up long prompts of a model with latent attention; this changes the last bits of the logits")
	flag.IntVar(&o.MaxContext, "max-context", 0, "the most `tokens` of prompt and output in one request (default: the model's limit)")
	flag.Func("cache-size", "the size of the KV cache on each device, in `bytes` or as 1.5GB or 512MiB (default: most of the free\n"+
		"memory of a GPU; on a CPU, 4GiB or one full context, whichever is more)", func(text string) (err error) {
		o.CacheSize, err = Bytes(text)
		return err
	})
	flag.IntVar(&o.StateCheckpoints, "state-checkpoints", 0, "how many states a recurrent model saves for prefix reuse (default 32)")
	flag.BoolVar(&o.LanguageModelOnly, "language-model-only", false, "leave out the model's vision encoder, and refuse images")
	flag.IntVar(&o.Limits.MaxImages, "max-images", 0, "the most images in one request (default 512)")
	flag.IntVar(&o.Limits.MaxImagePixels, "max-image-pixels", 0, "the most pixels in one image (default 134217728)")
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
	flag.Func("arithmetic", "the `mode` of arithmetic on a CPU: auto rounds activations to BF16 or 8 bits for speed, and f32 does\n"+
		"not; auto means f32 with -cache-type f32 (default auto)", func(name string) error {
		if *a = backend.Arithmetic(name); name == "" || a.Check() != nil {
			return errors.New("the choices are auto and f32")
		}
		return nil
	})
}

// WithDraft returns the options, with the default draft filled in if the model is the default one.
func (m *Model) WithDraft() engine.Options {
	opts := m.Options
	if opts.Draft == "" && opts.CustomDraft == nil && m.Name == defaultModel {
		opts.Draft = defaultDraft
	}
	return opts
}
