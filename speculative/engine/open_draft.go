package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/drafts"
	"github.com/eaglet/eaglet/speculative/target"
)

// openDraft returns nil for [DraftNone].
func (o *opening) openDraft(ctx context.Context) (speculative.Draft, error) {
	if o.Draft == "" && o.CustomDraft == nil && o.declined == nil {
		if draft, err := o.tryOwnDraft(ctx); draft != nil || err != nil {
			return draft, err
		}
	}
	draft, err := o.openNamedDraft(ctx, cmp.Or(o.Draft, DraftSuffix))
	if err != nil {
		return nil, inCheckpoint(err, "draft", o.draftName)
	}
	if o.declined != nil {
		o.draftName += fmt.Sprintf(" (%v)", o.declined)
		o.Logger.WarnContext(ctx, "the draft is suffix lookup", "cause", o.declined)
	}
	return draft, nil
}

// tryOwnDraft opens the draft in the model's own checkpoint. It returns nil if there is none. If that
// draft fails to load or would shorten the longest context, it also returns nil, and sets declined.
func (o *opening) tryOwnDraft(ctx context.Context) (speculative.Draft, error) {
	name := drafts.Own(o.modelDir, o.target)
	if name == "" {
		return nil, nil
	}
	alone, err := o.longestText()
	if err != nil { // the caller meets this error again when it sizes the caches
		return nil, nil
	}
	without, drafted := *o, alone
	draft, err := o.openNamedDraft(ctx, name)
	if err == nil {
		drafted, err = o.longestText()
	}
	if err == nil && drafted >= alone {
		o.optionalDraft = true
		return draft, nil
	}
	if err == nil {
		err = fmt.Errorf("it would shorten the longest context from %d to %d tokens", alone, drafted)
	}
	added := o.owned[len(without.owned):]
	*o = without
	o.declined = fmt.Errorf("the model's %s draft is not used, because %w", name, err)
	return nil, errors.Join(closeAll(added), o.backend.Sync(ctx)) // Sync makes the ranks report their free memory again
}

func (o *opening) openNamedDraft(ctx context.Context, name string) (_ speculative.Draft, err error) {
	opts := drafts.Options{
		Options: target.Options{
			Backend: o.backend, Quantize: o.draftQuantize(), CacheType: o.CacheType, Arithmetic: o.Arithmetic,
			StateCheckpoints: o.StateCheckpoints, Progress: o.loadProgress(name),
		},
		Taps: o.Taps, TapStream: o.TapStream, RopeTheta: o.RopeTheta, AttentionFactor: o.AttentionFactor,
		SharesTokenizer: func() (bool, error) {
			agree, err := o.tokenizersAgree()
			return agree || o.lacksTokenizers, err
		},
	}
	var opened drafts.Opened
	switch o.draftName = name; {
	case o.CustomDraft != nil:
		opened.Draft, o.draftName, err = o.CustomDraft, "custom", opts.RefuseOverrides()
	case o.draftIsCheckpoint():
		opened, err = drafts.Open(ctx, o.draftDir, o.target, opts)
	default: // an MTP layer shares the model's weights, and a quantized copy of them might not fit
		opts.Quantize = cmp.Or(o.DraftQuantize, o.Quantize)
		opened, err = drafts.OpenNamed(ctx, name, o.modelDir, o.target, opts)
	}
	if opened.Part != nil {
		o.adopt("draft "+name, opened.Part)
	}
	if opened.Detail != "" {
		o.draftName += ": " + opened.Detail
	}
	if o.skipped = o.target.Skipped(); opened.Loads != nil {
		o.skipped = slices.DeleteFunc(o.skipped, opened.Loads)
	}
	return opened.Draft, err
}

// tokenizersAgree returns false if the model or the draft has no tokenizer, and an error if their tokenizers
// differ.
func (o *opening) tokenizersAgree() (bool, error) {
	if o.config.Tokenizer == nil {
		return false, nil
	}
	if sameContents(filepath.Join(o.draftDir, "tokenizer.json"), filepath.Join(o.modelDir, "tokenizer.json")) {
		return true, nil // the usual case, in which parsing would only slow the opening
	}
	tokenizer, err := chat.LoadTokenizer(o.draftDir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := o.config.Tokenizer.Compatible(tokenizer); err != nil {
		return false, fault.Mark(speculative.ErrMismatch, err)
	}
	return true, nil
}

func sameContents(path, other string) bool {
	first, firstErr := os.ReadFile(path)
	second, secondErr := os.ReadFile(other)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}
