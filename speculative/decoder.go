package speculative

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/internal/depth"
	"github.com/eaglet/eaglet/speculative/internal/lookup"
)

const (
	defaultPrefillChunk = 256
	maxDraftTokens      = 64
	maxOutputHistory    = 1 << 26
)

// Options configures a [Decoder]. The zero value decodes without a draft.
type Options struct {
	// Draft proposes tokens. It may be nil.
	Draft Draft
	// OptionalDraft lets decoding continue if the draft fails with [ErrNotFinite]. The decoder then warns the Logger,
	// and stops using the draft for that generation and for new ones. The draft's other errors still fail a
	// generation.
	OptionalDraft bool
	// Verifier defaults to [Gumbel].
	Verifier Verifier
	// DraftTokens fixes the depth, which is the most tokens proposed in a round, at up to 64. With 0, each round uses
	// the depth from 0 to 16 that is expected to be fastest.
	DraftTokens int
	// MaxContext lowers the target's limit on prompt plus output.
	MaxContext int
	// PrefillChunk is the most prompt tokens that a round runs, over all its generations. The
	// default is the target's, or else 256.
	PrefillChunk int
	// PromptLookup proposes by copying from the request's own text, once the output has repeated 16 tokens of the
	// prompt or of itself. A copy can have 63 tokens, and replaces the draft's proposal if it is expected to be
	// faster. The option has no effect without a Draft, or with DraftTokens.
	PromptLookup bool
	// OutputHistory is how many tokens of earlier outputs the decoder keeps, at up to 24 bytes each. If an output
	// repeats an earlier one that had the same [Request.CacheKey], the decoder proposes by copying from it. The
	// option has no effect without a Draft, or with DraftTokens. With a verifier that reads probabilities, it applies
	// only at a temperature of 0.
	OutputHistory int
	// Logger, if set, gets one warning if the draft's first guess is accepted clearly less than 30% of the time, over
	// at least four requests. A [DraftInfo.Heuristic] draft causes no warning.
	Logger *slog.Logger

	_ [0]func() // no ==, so that fields of any type can be added
}

func (o Options) check() error {
	switch {
	case o.DraftTokens < 0 || o.DraftTokens > maxDraftTokens:
		return invalidf("draft tokens is %d; it must be from 0 to %d", o.DraftTokens, maxDraftTokens)
	case o.DraftTokens > 0 && o.Draft == nil:
		return invalidf("draft tokens is %d, but there is no draft", o.DraftTokens)
	case o.MaxContext < 0:
		return invalidf("max context is %d; it must not be negative", o.MaxContext)
	case o.OutputHistory < 0 || o.OutputHistory > maxOutputHistory:
		return invalidf("the output history is %d tokens; it must be from 0 to %d", o.OutputHistory, maxOutputHistory)
	case o.PrefillChunk < 0:
		return invalidf("prefill chunk is %d; it must not be negative", o.PrefillChunk)
	}
	return nil
}

// A Decoder runs rounds of speculative decoding. Its measurements of the draft's speed and acceptance carry over from
// one generation to the next, so reuse one decoder.
type Decoder struct {
	target      Target
	opts        Options
	targetInfo  TargetInfo
	draftInfo   DraftInfo
	depth       *depth.Policy
	history     *lookup.History // nil if none is kept
	pairing     pairing
	open        int       // generations that hold a sequence of the target's
	draftFailed bool      // an optional draft has computed NaN
	queues      bool      // proposals may stay on the device
	row         []float32 // one row of logits
	lastRound   time.Duration
}

// NewDecoder returns a decoder for target. The caller still owns the target and the draft. A draft made for another
// target gives [ErrMismatch]. NewDecoder calls only their Info methods, so it is also a cheap way to check a pair.
func NewDecoder(target Target, opts Options) (*Decoder, error) {
	if target == nil {
		return nil, invalidf("there is no target")
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	info := target.Info()
	switch {
	case info.Vocabulary <= 0 || info.MaxContext <= 0 || info.PrefillChunk < 0:
		return nil, invalidf("the target has a vocabulary of %d, a context of %d and a prefill chunk of %d", info.Vocabulary, info.MaxContext, info.PrefillChunk)
	case opts.MaxContext > info.MaxContext:
		return nil, invalidf("max context is %d; the target allows up to %d", opts.MaxContext, info.MaxContext)
	}
	opts.MaxContext = cmp.Or(opts.MaxContext, info.MaxContext)
	opts.PrefillChunk = cmp.Or(opts.PrefillChunk, info.PrefillChunk, defaultPrefillChunk)
	if opts.Verifier == nil {
		opts.Verifier = Gumbel{}
	}
	d := &Decoder{target: target, opts: opts, targetInfo: info, row: make([]float32, info.Vocabulary)}
	if opts.Draft != nil {
		d.draftInfo = opts.Draft.Info()
		if err := d.draftInfo.fits(info); err != nil {
			return nil, err
		}
		d.queues = sharesQueue(target, info.Queue, opts.Draft, d.draftInfo.Queue)
		if opts.OutputHistory > 0 && opts.DraftTokens == 0 {
			d.history = lookup.NewHistory(opts.OutputHistory)
		}
	}
	d.depth = depth.New(d.draftInfo.Weighs && !opts.Verifier.Info().Probabilities)
	d.draftInfo.MaxContext = cmp.Or(d.draftInfo.MaxContext, info.MaxContext)
	return d, nil
}

// fits returns an [ErrMismatch] that says why the draft cannot serve target, or nil.
func (d DraftInfo) fits(target TargetInfo) error {
	if d.Vocabulary != 0 && d.Vocabulary != target.Vocabulary {
		return fault.Errorf(ErrMismatch, "the draft is for a vocabulary of %d, and the target's has %d", d.Vocabulary, target.Vocabulary)
	}
	for _, tap := range d.Taps {
		switch {
		case target.HiddenSize == 0:
			return fault.Errorf(ErrMismatch, "the draft needs hidden states, and the target returns none")
		case d.HiddenSize != target.HiddenSize:
			return fault.Errorf(ErrMismatch, "the draft is for a hidden size of %d, and the target's is %d", d.HiddenSize, target.HiddenSize)
		case d.MixedTaps && !target.MixedTaps:
			return fault.Errorf(ErrMismatch, "the draft taps the attn_res stream, and the target has no attention residuals")
		case tap == NormedTap && !target.FinalTaps:
			return fault.Errorf(ErrMismatch, "the draft needs the state after the final norm, which the target does not return")
		case !target.hasTap(tap):
			return fault.Errorf(ErrMismatch, "the draft taps the input of layer %d, and the target has layers 0 to %d", tap, target.Layers-1)
		}
	}
	return nil
}
