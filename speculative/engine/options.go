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

// These values of [Options.Draft] select a draft that needs no download.
const (
	// DraftSuffix proposes the tokens that followed the same phrase earlier in the prompt or the output. It has
	// no weights, so it works with every model.
	DraftSuffix = "suffix"
	// DraftMTP uses the multi-token prediction (MTP) layer that some checkpoints include.
	//
	// When it is only the default, the engine does without it on any trouble. If the layer cannot be loaded,
	// does not fit, or would shorten the longest context, the engine uses DraftSuffix, and [Info.Draft] says
	// why. If the layer gives NaN, it is turned off with one warning. When you name DraftMTP yourself, those
	// failures are errors, and the context may be shorter.
	DraftMTP = "mtp"
	// DraftNone turns speculation off, except for a request that has a [Request.Prediction].
	DraftNone = "none"
)

const mostStateCheckpoints = 1 << 16

// Options configures [Open]. The zero value is a good start: it runs the model on all the cores of the CPU,
// with its weights as they are stored.
type Options struct {
	// Draft chooses what proposes tokens for the model to check. It is [DraftMTP], [DraftSuffix], [DraftNone],
	// or the folder or hub name of a draft checkpoint. That can be a smaller model with the same tokenizer, or
	// an EAGLE head or block draft that was trained for this model.
	//
	// The default is DraftMTP if the checkpoint has such a layer, and otherwise DraftSuffix.
	Draft string
	// CustomDraft is a draft of your own. Draft must then be empty. The engine does not close it.
	CustomDraft speculative.Draft
	// DraftTokens fixes how many tokens the draft proposes in each round, up to 64. With 0, the engine chooses
	// the number that it measures to be fastest, which may be none.
	DraftTokens int
	// Taps lists the model's layers whose inputs an EAGLE head or a block draft reads. Taps and the next three
	// fields override the draft's config.json, and are rarely needed. EagleOptions in package draft describes
	// them.
	Taps []int
	// TapStream chooses which hidden state of Kimi K3 the draft reads: "prefix" or "attn_res".
	TapStream string
	// RopeTheta is the base of the draft's rotary position embedding.
	RopeTheta float64
	// AttentionFactor multiplies the cosines and sines of the draft's YaRN position embedding.
	AttentionFactor float64
	// Verifier decides which proposed tokens to keep. The default is [speculative.Gumbel], with which a seed
	// gives the same output with any draft or none.
	Verifier speculative.Verifier

	// ChatTemplate is the path of a Jinja file that replaces the checkpoint's chat template.
	ChatTemplate string
	// LanguageModelOnly leaves out the model's vision encoder, so images are refused. On a GPU, that leaves
	// more memory for the cache. A CPU loads the encoder only when the first image comes.
	LanguageModelOnly bool

	// Quantize converts the model's floating-point matrices to a smaller format, such as [quant.Int8], while
	// they load. That changes the output. The default is [quant.None].
	Quantize quant.Format
	// RoundActivations quantizes activations too, as the config of a quantized checkpoint prescribes. Use it to
	// reproduce the scores published for that checkpoint.
	RoundActivations bool
	// DraftQuantize is like Quantize for the draft's weights, so it changes only the speed. The default is
	// [quant.Int8], except for [DraftMTP], which follows Quantize.
	DraftQuantize quant.Format
	// Arithmetic says whether a CPU may round activations, in the model and in the draft. GPUs ignore it. Under
	// either choice, the output does not depend on the draft, the batch or the number of threads.
	//
	// The default, [backend.ArithmeticAuto], rounds them to use the CPU's dot-product instructions. They become
	// BF16 in attention and for BF16 and FP8 weights, and 8-bit integers in groups of 32 for 4-bit weights.
	// Weights are never rounded. In a mixture of experts, small errors change which experts are chosen. So its
	// routers stay in float32, as do its key and value projections if it has grouped-query attention.
	//
	// [backend.ArithmeticF32] multiplies in float32, although Quantize with int8 or int4 still rounds
	// activations to 8 bits. A CacheType of F32 implies ArithmeticF32.
	Arithmetic backend.Arithmetic

	// CacheType is the number format of the KV cache: [quant.F16] (the default), [quant.BF16], [quant.F32] or
	// [quant.FP8].
	CacheType quant.Format
	// MaxContext limits the tokens of one request's prompt and output together. The default is the model's own
	// limit, which it cannot exceed.
	MaxContext int
	// CacheSize is the size in bytes of the KV cache on each device. All requests share it, and it includes the
	// draft's cache. If it cannot hold MaxContext tokens, [Info.MaxContext] is lowered to what it can hold.
	//
	// On a GPU, the default is most of the memory that the weights leave free. On a CPU, it is 4 GiB or one
	// full context, whichever is more, and memory is allocated only as it is used. With that default, the
	// prefixes that are kept for reuse take at most 2 GiB.
	//
	// If every layer of the model and its draft has a sliding window, a request's cache stops growing.
	// MaxContext is then not lowered, provided that the cache holds the window, 128 more tokens, and
	// PrefillChunk tokens (at least 65). A draft with weights needs 256 tokens beyond its own window. If only
	// some layers have a window, each request is counted at its full length.
	CacheSize int64
	// NoPrefixReuse turns off prefix caching, so every prompt is computed from its start. It changes only the
	// speed.
	NoPrefixReuse bool
	// NoOutputHistory stops the engine from drafting from its earlier outputs. By default it keeps the last
	// 262,144 tokens of output, and proposes them to requests with the same [Request.CacheKey]. Set
	// NoOutputHistory before you time the same prompt twice. NoPrefixReuse, CustomDraft, DraftTokens and
	// [DraftNone] also turn the history off.
	NoOutputHistory bool
	// StateCheckpoints is how many saved states a recurrent model, such as Kimi-Linear, keeps for prefix reuse.
	// The default is 32.
	StateCheckpoints int
	// Limits bounds the load on the engine.
	Limits Limits
	// PrefillChunk is the most prompt tokens that one round processes, over all requests. Longer prompts take
	// several rounds, so that other requests keep streaming. Half of each chunk is reserved for the oldest
	// prompt, so that it finishes. The rest goes to the shortest prompts first.
	//
	// The default is 256 on a CPU. On GPUs it is from 512 to 8192, depending on the model and the sharding, and
	// less if memory is short. With ExpandPrompts it is at least 2048.
	PrefillChunk int
	// ExpandPrompts speeds up long prompts for a model with latent attention, such as Kimi K2. It gives up
	// exactness: the last bits of the logits then depend on how the prompt was split into chunks. It is an
	// error for other models.
	ExpandPrompts bool

	// Backend is the device to run on. The default is the CPU. For a GPU, pass a backend from package cuda or
	// hip, and for several, one from [parallel.New]. Open never picks a GPU itself, so that a program for the
	// CPU stays a static binary.
	//
	// Close a backend that you pass after you close the engine. Engines that share a backend take turns, a
	// round at a time.
	Backend backend.Backend
	// Threads is the number of threads of the default CPU backend. The default is GOMAXPROCS. It cannot be set
	// together with Backend.
	Threads int

	// Hub configures downloads.
	Hub HubOptions
	// LoadProgress, if set, is called while Open copies or converts weights, first for the model and then for
	// the draft. It is not called for weights that are used straight from their files. The backend is locked
	// during the call.
	LoadProgress func(Progress)
	// Logger, if set, receives a line about what was opened, warnings about ignored settings and drafts that do
	// badly, and faults. Without it, the engine logs nothing.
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

// check finds the errors that need no model, so that they come before a long download.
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
