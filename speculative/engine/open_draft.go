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

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/target"
)

// openDraft returns nil for [DraftNone].
func (o *opening) openDraft(ctx context.Context) (d speculative.Draft, err error) {
	switch o.draftName = cmp.Or(o.Draft, DraftSuffix); {
	case o.CustomDraft != nil:
		d, o.draftName = o.CustomDraft, "custom"
	case o.draftName == DraftSuffix:
		d, err = draft.NewSuffix(draft.SuffixOptions{})
	case o.draftIsCheckpoint():
		d, err = o.openDraftCheckpoint(ctx)
	}
	if _, isEagle := d.(*draft.Eagle); err == nil && !isEagle && (len(o.Taps) > 0 || o.RopeTheta != 0) {
		err = fmt.Errorf("%w: taps and rope_theta can be set only for an EAGLE head", speculative.ErrInvalid)
	}
	if err != nil {
		return nil, fmt.Errorf("draft %s: %w", o.draftName, err)
	}
	return d, nil
}

func (o *opening) openDraftCheckpoint(ctx context.Context) (speculative.Draft, error) {
	_, id, err := checkpoint.ReadConfig(o.draftDir)
	if err != nil {
		return nil, err
	}
	if !id.IsEagle() {
		return o.openSmallModel(ctx)
	}
	head, err := draft.OpenEagle(ctx, o.draftDir, o.target, draft.EagleOptions{
		Backend: o.backend, Quantize: o.draftQuantize(), CacheType: o.CacheType, Taps: o.Taps, RopeTheta: o.RopeTheta,
		Progress: o.loadProgress(o.Draft),
	})
	if err != nil {
		return nil, err
	}
	o.adopt("draft "+o.Draft, head)
	o.draftName += ": " + head.String()
	return head, nil
}

func (o *opening) openSmallModel(ctx context.Context) (speculative.Draft, error) {
	agree, err := o.tokenizersAgree()
	if err != nil {
		return nil, err
	}
	small, err := target.Open(ctx, o.draftDir, target.Options{
		Backend: o.backend, Quantize: o.draftQuantize(), CacheType: o.CacheType, AsDraft: true,
		StateCheckpoints: o.StateCheckpoints, Progress: o.loadProgress(o.Draft),
	})
	if err != nil {
		return nil, err
	}
	o.adopt("draft "+o.Draft, small)
	var opts draft.ModelOptions
	_, opts.OnDevice = o.backend.(backend.Picker)
	if agree || o.lacksTokenizers { // the two may then pad their vocabularies differently
		opts.Vocabulary = o.target.Info().Vocabulary
	}
	d, err := draft.NewModel(small, opts)
	if err != nil {
		return nil, err
	}
	_, err = speculative.NewDecoder(o.target, speculative.Options{Draft: d}) // here, so that a mismatch names the draft
	return d, err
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
