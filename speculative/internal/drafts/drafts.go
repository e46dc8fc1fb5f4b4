// Package drafts opens a draft of any kind, so that the engine does not depend on the kinds.
package drafts

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/target"
)

// Options says how a draft's checkpoint is loaded.
type Options struct {
	target.Options
	// Taps, TapStream, RopeTheta and AttentionFactor are as in [draft.EagleOptions].
	Taps                       []int
	TapStream                  string
	RopeTheta, AttentionFactor float64
	// SharesTokenizer reports whether the folder is known to have the target's tokenizer.
	SharesTokenizer func() (bool, error)
}

// A Part is a target or a draft that holds weights and a cache on the backend.
type Part interface {
	io.Closer
	CacheTokenBytes() int
	CacheWindow() int
	LimitCache(tokens, idleTokens int) error
	FindNotFinite(ctx context.Context) (tensor string, err error)
}

// Opened is a loaded draft. Part is nil if the draft has no weights. Otherwise the caller must close Part, even after
// an error.
type Opened struct {
	Draft speculative.Draft
	Part  Part
	// Detail, if set, describes the draft's kind and taps.
	Detail string
	// Loads, if set, reports which of the target's own tensors the draft has loaded.
	Loads func(tensor string) bool
}

// RefuseOverrides returns an error if any option is set that applies only to EAGLE heads and block drafts.
func (o Options) RefuseOverrides() error {
	if len(o.Taps) > 0 || o.TapStream != "" || o.RopeTheta != 0 || o.AttentionFactor != 0 {
		return fault.Errorf(speculative.ErrInvalid, "taps, their stream, rope_theta and attention_factor can be set only for an EAGLE head or a block draft")
	}
	return nil
}

// Open loads the checkpoint in dir as a draft for model, by its config.
func Open(ctx context.Context, dir string, model speculative.Target, opts Options) (Opened, error) {
	switch isHead, err := models.IsHead(dir); {
	case err != nil:
		return Opened{}, err
	case !isHead:
		return openModel(ctx, dir, model, opts)
	}
	if isBlock, _ := models.IsBlock(dir); isBlock { // OpenEagle reports any error in the config
		return openedHead(draft.OpenBlock(ctx, dir, model, opts.forHead()))
	}
	return openedHead(draft.OpenEagle(ctx, dir, model, opts.forHead()))
}

func (o Options) forHead() draft.EagleOptions {
	return draft.EagleOptions{
		Backend: o.Backend, Quantize: o.Quantize, CacheType: o.CacheType, Arithmetic: o.Arithmetic,
		Taps: o.Taps, TapStream: o.TapStream, RopeTheta: o.RopeTheta, AttentionFactor: o.AttentionFactor, Progress: o.Progress,
	}
}

// A head is a draft that reads the target's hidden states.
type head interface {
	speculative.Draft
	Part
	fmt.Stringer
}

func openedHead(h head, err error) (Opened, error) {
	if err != nil {
		return Opened{}, err
	}
	return Opened{Draft: h, Part: h, Detail: h.String()}, nil
}

func openModel(ctx context.Context, dir string, model speculative.Target, opts Options) (opened Opened, err error) {
	shared, err := opts.SharesTokenizer()
	if err := cmp.Or(opts.RefuseOverrides(), err); err != nil {
		return opened, err
	}
	opts.AsDraft = true
	small, err := target.Open(ctx, dir, opts.Options)
	if err != nil {
		return opened, err
	}
	var pairing draft.ModelOptions
	if _, pairing.OnDevice = opts.Backend.(backend.Picker); shared { // the two may then pad their vocabularies differently
		pairing.Vocabulary = model.Info().Vocabulary
	}
	opened.Part = small
	if opened.Draft, err = draft.NewModel(small, pairing); err == nil {
		_, err = speculative.NewDecoder(model, speculative.Options{Draft: opened.Draft}) // here, so that a mismatch names the draft
	}
	return opened, err
}
