package main

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// A drafter makes a draft that proposes so many tokens in each round. The zero value makes none.
type drafter struct {
	name   string
	tokens int
	// with keeps the draft open while use runs.
	with func(ctx context.Context, of drafting, use func(speculative.Draft) error) error
}

// drafting is a model that is to get a draft.
type drafting struct {
	backend backend.Backend
	model   *target.Model
	sizes   madeup.Sizes
	dir     string
}

var (
	smallModel    = drafter{"model draft", 3, withSmallModel}
	hollowHead    = drafter{"EAGLE-3.1 head", 3, withHollowHead}
	hollowDFlash  = blockDrafter("DFlash draft", madeup.WithBlankDFlash)
	randomDFlash2 = blockDrafter("DFlash 2 draft", madeup.WithDFlash2)
)

func (d drafter) withDecoder(ctx context.Context, of drafting, prefillChunk int, work func(*speculative.Decoder) error) error {
	use := func(made speculative.Draft) error {
		decoder, err := speculative.NewDecoder(of.model, speculative.Options{Draft: made, DraftTokens: d.tokens, PrefillChunk: prefillChunk})
		if err != nil {
			return err
		}
		return work(decoder)
	}
	if d.with == nil {
		return use(nil)
	}
	return d.with(ctx, of, use)
}

// withSmallModel drafts with the model at 4 bits, which is often right and often not.
func withSmallModel(ctx context.Context, of drafting, use func(speculative.Draft) error) error {
	small, err := target.Open(ctx, of.dir, target.Options{Backend: of.backend, Quantize: quant.MXFP4, AsDraft: true})
	if err != nil {
		return err
	}
	d, err := draft.NewModel(small, draft.ModelOptions{})
	if err == nil {
		err = use(d)
	}
	return errors.Join(err, small.Close())
}

func withHollowHead(ctx context.Context, of drafting, use func(speculative.Draft) error) error {
	return madeup.WithBlankHead(of.sizes, func(dir string) error {
		head, err := draft.OpenEagle(ctx, dir, of.model, draft.EagleOptions{Backend: of.backend, Taps: []int{1, of.sizes.Layers / 2, of.sizes.Layers - 1}})
		if err != nil {
			return err
		}
		return errors.Join(use(head), head.Close())
	})
}

func blockDrafter(name string, write func(madeup.Sizes, func(dir string) error) error) drafter {
	return drafter{name, madeup.BlockRows - 1, func(ctx context.Context, of drafting, use func(speculative.Draft) error) error {
		return write(of.sizes, func(dir string) error {
			block, err := draft.OpenBlock(ctx, dir, of.model, draft.BlockOptions{Backend: of.backend})
			if err != nil {
				return err
			}
			return errors.Join(use(block), block.Close())
		})
	}}
}
