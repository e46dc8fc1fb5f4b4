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

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/drafts"
	"github.com/eaglet/eaglet/speculative/target"
)

// openDraft returns nil for [DraftNone].
func (o *opening) openDraft(ctx context.Context) (speculative.Draft, error) {
	opts := drafts.Options{
		Options: target.Options{
			Backend: o.backend, Quantize: o.draftQuantize(), CacheType: o.CacheType, Arithmetic: o.Arithmetic,
			StateCheckpoints: o.StateCheckpoints, Progress: o.loadProgress(o.Draft),
		},
		Taps: o.Taps, RopeTheta: o.RopeTheta,
		SharesTokenizer: func() (bool, error) {
			agree, err := o.tokenizersAgree()
			return agree || o.lacksTokenizers, err
		},
	}
	var opened drafts.Opened
	err := opts.RefuseOverrides()
	switch o.draftName = cmp.Or(o.Draft, DraftSuffix); {
	case o.CustomDraft != nil:
		opened.Draft, o.draftName = o.CustomDraft, "custom"
	case o.draftIsCheckpoint():
		opened, err = drafts.Open(ctx, o.draftDir, o.target, opts)
	case o.draftName == DraftSuffix && err == nil:
		opened.Draft, err = drafts.Default()
	}
	if opened.Part != nil {
		o.adopt("draft "+o.Draft, opened.Part)
	}
	if err != nil {
		return nil, fmt.Errorf("draft %s: %w", o.draftName, err)
	}
	if opened.Detail != "" {
		o.draftName += ": " + opened.Detail
	}
	return opened.Draft, nil
}

// tokenizersAgree is false if either folder has none, and an error if they differ.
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
		return false, fmt.Errorf("%w: the tokenizers differ: %w", speculative.ErrMismatch, err)
	}
	return true, nil
}

func sameContents(path, other string) bool {
	first, firstErr := os.ReadFile(path)
	second, secondErr := os.ReadFile(other)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}
