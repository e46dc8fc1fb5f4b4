package draft

import (
	"context"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// BlockOptions configures a [Block], which has the same settings as an EAGLE head.
type BlockOptions = EagleOptions

// Block is a DFlash, DSpark or DFlash 2 draft: a few layers that guess a whole block
// of tokens in one pass, from the target's hidden states.
type Block struct {
	head
	config *models.Block
	net    *models.BlockNetwork
}

var _ speculative.Draft = (*Block)(nil)

// OpenBlock loads the block draft in a folder. One that was made for a target of another shape gives
// [speculative.ErrMismatch]. The target must outlive the draft, and most drafts need it to have [Tables].
func OpenBlock(ctx context.Context, dir string, target speculative.Target, opts BlockOptions) (*Block, error) {
	config, err := opts.forTarget(target)
	if err != nil {
		return nil, err
	}
	c, err := models.ReadBlock(dir, config)
	if err != nil {
		return nil, err
	}
	d := &Block{config: c}
	d.head = head{info: c.Info, logitScale: 1, catchUp: d.catchUp}
	err = d.open(ctx, dir, d, target, opts, c.Shape().Layers, func(m nn.Module, embedding, output quant.Matrix) func(string) bool {
		d.net = c.Load(m, embedding, output)
		d.tokenMap = d.net.TokenMap
		return d.net.Skips
	})
	if err != nil {
		return nil, err
	}
	d.logits = make([]float32, c.DraftVocabulary)
	return d, nil
}

// String says what kind of draft this is, which hidden states it taps, and why.
func (d *Block) String() string { return d.config.String() }
