package engine

import (
	"cmp"
	"log/slog"
	"math"
	"os"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/drafts"
)

// These values of [Options.Draft] name no checkpoint.
const (
	// DraftSuffix proposes what followed the same tokens earlier in the text.
	DraftSuffix = "suffix"
	// DraftMTP is the model's own multi-token prediction layer; see [draft.OpenMTP].
	DraftMTP = "mtp"
	// DraftNone decodes one token at a time, unless a request has a Prediction.
	DraftNone = "none"
)

const mostStateCheckpoints = 1 << 16

// Options configures [Open]. The zero value runs a model as stored, on all cores.
type Options struct {
	// Draft is the folder or hub name of an EAGLE head, a block drafter or a smaller model with the same tokenizer,
	// or [DraftMTP], [DraftSuffix] or [DraftNone]. The default is DraftMTP if the checkpoint has such a layer.
	// It is DraftSuffix if there is none, or if the layer cannot be loaded or would shorten the longest
	// context. [Info.Draft] then gives the cause, and the Logger is warned.
	Draft string
	// CustomDraft is used instead of Draft. The engine does not close it.
	CustomDraft speculative.Draft
	// DraftTokens fixes the number of proposals in a round. With 0 it follows measured speed.
	DraftTokens int
	// Taps, TapStream, RopeTheta and AttentionFactor override the config.json of an EAGLE head or a block draft; see [draft.EagleOptions].
	Taps                       []int
	TapStream                  string
	RopeTheta, AttentionFactor float64
	// Verifier defaults to [speculative.Gumbel], with which the draft cannot change the output.
	Verifier speculative.Verifier

	// ChatTemplate is a file of Jinja source that replaces the checkpoint's chat template.
	ChatTemplate string
	// LanguageModelOnly leaves out the model's vision tower, so that images are refused. Otherwise
	// cards load it at once, and processors when the first image comes.
	LanguageModelOnly bool

	// Quantize packs, at load, the matrices that the model stores as floats, which
	// changes its output. The default is [quant.None].
	Quantize quant.Format
	// RoundActivations applies a quantized checkpoint's own rule to activations, so
	// that its published scores can be reproduced.
	RoundActivations bool
	// DraftQuantize packs the draft, which changes only speed. The default is [quant.Int8].
	// For [DraftMTP] it is Quantize instead.
	DraftQuantize quant.Format
	// Arithmetic is the model's and the draft's. The default, [backend.ArithmeticAuto], lets a CPU
	// round activations to use its dot products. With an F32 cache it means [backend.ArithmeticF32].
	Arithmetic backend.Arithmetic

	// CacheType is F32, BF16, FP8 or, by default, F16.
	CacheType quant.Format
	// MaxContext lowers the model's limit on prompt plus output, in tokens.
	MaxContext int
	// CacheSize is each device's bytes of cache for all requests together, the draft's included. It lowers
	// MaxContext to what fits. A GPU's default is most of its free memory. The CPU's is 4 GiB or one whole
	// context, whichever is more, claimed as it is used; prefixes in no request's use then take up to 2 GiB.
	CacheSize int64
	// NoPrefixReuse runs every prompt from its start. Reuse changes no bit of the output.
	NoPrefixReuse bool
	// NoOutputHistory keeps no earlier outputs to propose from. By default the last 262,144 tokens are kept, apart for each
	// [Request.CacheKey], unless there is NoPrefixReuse or a CustomDraft. Set it to time a draft on prompts that repeat.
	NoOutputHistory bool
	// StateCheckpoints bounds the states that a recurrent model keeps for prefix reuse. The default is 32.
	StateCheckpoints int
	Limits           Limits
	// PrefillChunk is the most prompt tokens in one pass. The default is 256 on processors, and at least 2048 with
	// ExpandPrompts. On cards it is from 512 to 8192, by the experts and the stages, or less where memory is short.
	PrefillChunk int
	// ExpandPrompts speeds up long prompts of a model with latent attention, and changes the
	// last bits of its logits; see [target.Options].
	ExpandPrompts bool

	// Backend defaults to a CPU backend with so many Threads, by default
	// GOMAXPROCS. The engine does not close one that it is given, and engines
	// that share one take turns by rounds. [parallel.New] makes one of several devices.
	Backend backend.Backend
	Threads int

	Hub HubOptions
	// LoadProgress, if set, is called by Open while the backend copies or packs weights:
	// the model's and then the draft's, each until Done is Total. It is never called for
	// one that is used in place. The backend is locked meanwhile.
	LoadProgress func(Progress)
	// Logger, if set, hears of what was opened, of settings that are ignored, and of
	// acceptance that collapses.
	Logger *slog.Logger
}

func (o Options) draftQuantize() quant.Format { return cmp.Or(o.DraftQuantize, quant.Int8) }

func (o Options) loadProgress(model string) func(done, total int64) {
	if o.LoadProgress == nil {
		return nil
	}
	return func(done, total int64) { o.LoadProgress(Progress{Model: model, Done: done, Total: total}) }
}

func (o Options) draftIsCheckpoint() bool { return drafts.IsCheckpoint(o.Draft) }

// check finds what it can before a download that may take minutes.
func (o Options) check(b backend.Backend) error {
	switch {
	case o.Draft != "" && o.CustomDraft != nil:
		return fault.Errorf(speculative.ErrInvalid, "draft %s was named, but there is a custom draft", o.Draft)
	case o.Backend != nil && o.Threads != 0:
		return fault.Errorf(speculative.ErrInvalid, "both Backend and Threads are set")
	case o.StateCheckpoints < 0 || o.StateCheckpoints > mostStateCheckpoints:
		return fault.Errorf(speculative.ErrInvalid, "the state checkpoints are %d; they must be from 0 to %d", o.StateCheckpoints, mostStateCheckpoints)
	case o.CacheSize < 0:
		return fault.Errorf(speculative.ErrInvalid, "the cache size is %d; it must not be negative", o.CacheSize)
	}
	if o.ChatTemplate != "" {
		if _, err := os.Stat(o.ChatTemplate); err != nil {
			return invalidTemplate(err)
		}
	}
	if _, err := o.Limits.withDefaults(); err != nil {
		return err
	}
	if err := o.Arithmetic.Check(); err != nil {
		return err
	}
	limits := speculative.Options{DraftTokens: o.DraftTokens, MaxContext: o.MaxContext, PrefillChunk: o.PrefillChunk}
	if o.Draft != DraftNone {
		limits.Draft = speculative.DraftFunc(nil)
	}
	anyTarget := speculative.SessionTarget{Vocabulary: 1, MaxContext: math.MaxInt}
	if _, err := speculative.NewDecoder(anyTarget, limits); err != nil {
		return err
	}
	b.Lock()
	defer b.Unlock()
	probe := quant.Matrix{Format: quant.F32, Rows: 1, Cols: quant.Int8Group, Data: make([]byte, 4*quant.Int8Group)}
	for _, format := range []quant.Format{o.Quantize, o.draftQuantize()} {
		weight, err := b.Load(probe, backend.LoadOptions{Quantize: format})
		if err != nil {
			return err
		}
		weight.Release()
	}
	return backend.CacheLayout{Pages: 1, Layers: 1, Heads: 1, KeyDim: 1, ValueDim: 1, Format: cmp.Or(o.CacheType, quant.F16)}.Check()
}
