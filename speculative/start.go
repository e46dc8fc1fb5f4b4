package speculative

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
)

const maxTopLogprobs = 64

// A Request describes one generation.
type Request struct {
	// Prompt holds at least one token id.
	Prompt []int
	// Images replace the prompt's placeholder tokens, in order. They need a target with [TargetInfo.Vision].
	Images []Image
	// Sampling says how tokens are chosen. The zero value is greedy.
	Sampling Sampling
	// MaxTokens limits the output. With 0, only the context does.
	MaxTokens int
	// MinTokens bans EndTokens until the output has this many tokens, unless the mask allows nothing else.
	MinTokens int
	// EndTokens each end the output, and are part of it.
	EndTokens []int
	// Stop, if set, sees each token of output once, in order, before it is
	// committed. Returning true makes that token the last.
	Stop func(Token) bool
	// Logprobs asks for [Token.Logprob].
	Logprobs bool
	// TopLogprobs asks for this many candidates in [Token.Top], up to 64, and implies Logprobs.
	TopLogprobs int
	// PromptLogprobs asks for [Generation.PromptLogprobs]. No prefix is reused then.
	PromptLogprobs bool
	// Mask, if set, limits the tokens of the output. It may be a [GrammarMask].
	Mask Mask
	// CacheKey separates users. A request reuses the prefixes and outputs only of requests with the same key, so its
	// speed cannot reveal what another user has asked.
	CacheKey string
	// NoDraft decodes this request without the draft or earlier outputs. A Prediction is still used.
	NoDraft bool
	// Prediction is text that the output will probably repeat in long stretches, such as a file that is being edited.
	// The decoder proposes by copying from it, with any draft or none. With the default verifier it changes only the
	// speed. With one that reads probabilities, it also changes which text a seed gives.
	Prediction []int
}

// Check returns the error with which Start would refuse a request, or nil. It is safe to call from any goroutine, so
// a server can refuse a bad request before queueing it.
func (d *Decoder) Check(r Request) error {
	vocabulary, maxContext := d.targetInfo.Vocabulary, d.opts.MaxContext
	switch {
	case len(r.Prompt) == 0:
		return invalidf("the prompt is empty")
	case len(r.Prompt) >= maxContext:
		return fault.Errorf(ErrContextLength, "the prompt has %d tokens, which leaves no room for output in a context of %d", len(r.Prompt), maxContext)
	case r.MaxTokens < 0:
		return invalidf("max tokens is %d; it must not be negative", r.MaxTokens)
	case r.MinTokens < 0 || r.MaxTokens > 0 && r.MinTokens > r.MaxTokens:
		return invalidf("min tokens is %d; it must not be negative, or more than max tokens", r.MinTokens)
	case r.TopLogprobs < 0 || r.TopLogprobs > maxTopLogprobs:
		return invalidf("top logprobs is %d; it must be from 0 to %d", r.TopLogprobs, maxTopLogprobs)
	}
	return errors.Join(checkTokens("prompt", r.Prompt, vocabulary), checkTokens("predicted", r.Prediction, vocabulary),
		d.targetInfo.checkImages(r.Prompt, r.Images), r.Sampling.Check(vocabulary))
}

// Start checks a request and opens its sequences; [Decoder.Round] or
// [Generation.All] then runs it. Close the generation if you leave it unfinished.
// The values of ctx reach the draft throughout the generation; see [Query.Context].
func (d *Decoder) Start(ctx context.Context, req Request) (*Generation, error) {
	if err := d.Check(req); err != nil {
		return nil, err
	}
	req.Prompt, req.Images, req.EndTokens = slices.Clone(req.Prompt), slices.Clone(req.Images), slices.Clone(req.EndTokens)
	if room := d.opts.MaxContext - len(req.Prompt); req.MaxTokens == 0 || req.MaxTokens > room {
		req.MaxTokens = room
	}
	g := &Generation{
		decoder: d, request: req, values: context.WithoutCancel(ctx), text: req.Prompt,
		sampler: newSampler(req.Sampling, d.targetInfo.Vocabulary, req.Prompt, d.opts.Verifier.Info().Probabilities),
	}
	if g.sampler.endTokens = req.EndTokens; req.MinTokens > 0 {
		g.sampler.endsFrom = len(req.Prompt) + min(req.MinTokens, req.MaxTokens)
	}
	if req.Mask != nil {
		g.sampler.mask = newMaskCursor(req.Mask, d.targetInfo.Vocabulary)
	}
	if err := g.open(ctx); err != nil {
		return nil, errors.Join(err, g.release())
	}
	g.stats.Reused = g.committed
	g.openCursors()
	d.depth.Admit()
	return g, nil
}

// open finds the longest prefix that both the target and the draft can restore,
// by lowering the limit until they agree.
func (g *Generation) open(ctx context.Context) error {
	d, ctx := g.decoder, g.within(ctx)
	opts := SequenceOptions{Prompt: slices.Clip(g.text), Images: g.request.Images, CacheKey: g.request.CacheKey}
	if g.prefilling, g.undrafted = true, 0; g.scoresPrompt() {
		g.prompt = []Token{{ID: g.text[0]}}
	} else if d.targetInfo.PrefixReuse {
		opts.MaxReused = len(g.text) - 1 // the last token must run, for its logits
	}
	const leastToDraft = 3 // one token comes from the prompt, and a round emits one more than it accepts
	drafts := d.opts.Draft != nil && !d.draftFailed && !g.request.NoDraft && len(g.text) < d.draftInfo.MaxContext && g.request.MaxTokens-len(g.output) >= leastToDraft
	if drafts {
		opts.Taps, opts.MixedTaps = d.draftInfo.Taps, d.draftInfo.MixedTaps
	}
	for {
		target, reused, err := d.target.Open(ctx, opts)
		if err != nil {
			return err
		}
		if g.target, g.committed = target, reused; target != nil {
			d.open++
		}
		if err := checkOpened("target", target != nil, reused, opts.MaxReused); err != nil || !drafts {
			return err
		}
		draft, agreed, err := d.opts.Draft.Open(ctx, SequenceOptions{Prompt: opts.Prompt, Images: opts.Images, MaxReused: reused, CacheKey: opts.CacheKey})
		if err != nil {
			return draftError(err)
		}
		g.draft = draft
		if err := checkOpened("draft", draft != nil, agreed, reused); err != nil || agreed == reused {
			return err
		}
		if err := g.release(); err != nil {
			return err
		}
		opts.MaxReused = agreed
	}
}

func checkOpened(who string, opened bool, reused, limit int) error {
	if !opened {
		return invalidf("the %s opened no sequence and gave no error", who)
	}
	if reused < 0 || reused > limit {
		return invalidf("the %s reused %d tokens with a limit of %d", who, reused, limit)
	}
	return nil
}

func draftError(err error) error { return fmt.Errorf("the draft failed: %w", err) }
