package draft

import (
	"context"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// stepShare is the assumed cost of choosing one more token of a block, as a share of the block's pass.
const stepShare = 0.02

// A blockRoutine is the key of one of a draft's two kinds of pass.
type blockRoutine struct {
	draft   *Block
	context bool
}

// A blockPass holds the results of running one block for each chain. It keeps the first steps guesses of each block:
// guess j of chain i is in row j·len(chains) + i.
type blockPass struct {
	chains          []headChain
	steps           int
	outputs, logits backend.Tensor
}

// Propose implements [speculative.Draft]. One pass runs every block in full, whatever the budgets, since a block's
// positions attend to each other. Tokens are then chosen from left to right. For a query with [speculative.Prices],
// the likeliest paths through the block form a tree.
func (d *Block) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals, queued := make([]speculative.Proposal, len(queries)), d.mayQueue(queries)
	chains, batch := d.startChains(queries, proposals, queued, func(g *growth) {
		if g.skips = !queued; g.isPriced() && !queued {
			g.query.Prices = &speculative.Prices{Rows: g.query.Prices.Rows, Pass: stepShare * g.query.Prices.Pass}
		} else {
			g.query.Budget = min(g.query.Budget, d.config.Guesses())
		}
	})
	if len(chains) == 0 {
		return proposals
	}
	d.catchUp(sequencesOf(chains), batch)
	d.endChains(chains, d.guess(ctx, chains, queued))
	for _, chain := range chains {
		chain.proposal.Passes = 1
	}
	return proposals
}

func (d *Block) catchUp(sequences []*headSequence, batch []cache.Rows) {
	d.withBacklogs(sequences, batch, func(taps backend.Tensor, _ []int) {
		d.run(batch, blockRoutine{d, true}, []backend.Tensor{taps}, func(p *nn.Pass) { d.net.Remember(p, taps) })
	})
}

// guess leaves a proposal empty if the cache has no room for its block, which may be longer than the target's step.
func (d *Block) guess(ctx context.Context, chains []headChain, queued bool) error {
	b, size := d.weights.Backend, int(d.config.Size)
	var pass blockPass
	var batch []cache.Rows
	var ids []int
	for _, chain := range chains {
		block := padded([]int{chain.last(nil), int(d.config.MaskToken)}, size)[:size]
		if place, err := chain.sequence.cached.Extend(block, speculative.Chain(speculative.Root, size), 0); err == nil {
			pass.chains, batch, ids = append(pass.chains, chain), append(batch, place), append(ids, block...)
			pass.steps = max(pass.steps, min(chain.query.Budget, d.config.Guesses()))
		}
	}
	if len(batch) == 0 {
		return d.weights.Sync(ctx)
	}
	tokens := d.tokensFor(ids)
	d.runBlocks(&pass, batch, tokens)
	defer b.Free(tokens.OnDevice, pass.outputs, pass.logits)
	if queued {
		return d.queueBlocks(ctx, pass, tokens.OnDevice.Reshape(size).Columns(0, 1))
	}
	return d.growBlocks(ctx, pass)
}

// runBlocks gives the pass its outputs and logits, which the caller must free.
func (d *Block) runBlocks(pass *blockPass, batch []cache.Rows, tokens nn.Tokens) {
	b, size, hidden := d.weights.Backend, int(d.config.Size), d.config.Shape().HiddenSize
	all := b.Alloc(len(batch)*size, hidden)
	defer b.Free(all)
	d.run(batch, blockRoutine{d, false}, []backend.Tensor{all, tokens.OnDevice}, func(p *nn.Pass) { d.net.Run(p, all, tokens) })
	var rows []int
	for step := range pass.steps {
		for i := range batch {
			rows = append(rows, (i+1)*size-d.config.Guesses()+step)
		}
	}
	pass.outputs, pass.logits = b.Alloc(len(rows), hidden), b.Alloc(len(rows), len(d.logits))
	b.Gather(pass.outputs, all, rows)
	d.net.Predict(pass.logits, pass.outputs)
}

// queueBlocks leaves each chain's tokens in a row of d.queued. The target's wait reports any fault.
func (d *Block) queueBlocks(ctx context.Context, pass blockPass, anchors backend.Tensor) error {
	count := len(pass.chains)
	tokens, previous := d.roomForChains(count, pass.steps), anchors
	if tokens.Buffer == nil {
		return d.weights.Sync(ctx)
	}
	for step := range pass.steps {
		logits := pass.logits.Slice(step*count, (step+1)*count)
		if d.net.Follow != nil {
			d.net.Follow(logits, pass.outputs.Slice(step*count, (step+1)*count), nn.Tokens{OnDevice: previous})
		}
		previous = tokens.Columns(step, step+1)
		d.queuePicks(previous, logits, step, func(i int) *speculative.Sampler { return pass.chains[i].query.Sampler })
	}
	for i, chain := range pass.chains {
		chain.proposal.Queued = d.queuedRow(tokens, i, chain.query.Budget)
	}
	return nil
}

// growBlocks brings each step's tokens to the host. A path of j tokens goes on from its block's guess j.
func (d *Block) growBlocks(ctx context.Context, pass blockPass) error {
	for chains := slices.Clone(pass.chains); len(chains) > 0; chains = slices.DeleteFunc(chains, headChain.finish) {
		var following []headChain
		var rows, previous []int
		for _, chain := range chains {
			paths, i := chain.followWithin(pass.steps), slices.Index(pass.chains, chain)
			for _, path := range paths {
				rows, previous = append(rows, len(path)*len(pass.chains)+i), append(previous, chain.last(path))
			}
			if len(paths) > 0 {
				following = append(following, chain)
			}
		}
		if err := d.step(ctx, pass, following, rows, nn.Tokens{IDs: previous}); err != nil {
			return err
		}
	}
	return nil
}

// step adds the chains' guesses from the given rows of the pass. previous holds the token before each row.
func (d *Block) step(ctx context.Context, pass blockPass, chains []headChain, rows []int, previous nn.Tokens) error {
	if len(rows) == 0 {
		return d.weights.Sync(ctx)
	}
	b := d.weights.Backend
	outputs, logits := b.Alloc(len(rows), pass.outputs.Cols), b.Alloc(len(rows), pass.logits.Cols)
	defer b.Free(outputs, logits)
	b.Gather(outputs, pass.outputs, rows)
	if b.Gather(logits, pass.logits, rows); d.net.Follow != nil {
		d.net.Follow(logits, outputs, previous)
	}
	if d.net.Confidence != nil && slices.ContainsFunc(chains, func(chain headChain) bool { return chain.tree != nil }) {
		if err := d.readConfidences(ctx, chains, outputs, previous); err != nil {
			return err
		}
	}
	return d.choose(ctx, chains, logits)
}

// readConfidences sets the confidence of each node in a tree's beam. A verifier that reads probabilities never gets
// such a tree, so confidences cannot bias it.
func (d *Block) readConfidences(ctx context.Context, chains []headChain, outputs backend.Tensor, previous nn.Tokens) error {
	column, odds := d.weights.Backend.Alloc(outputs.Rows, 1), make([]float32, outputs.Rows)
	defer d.weights.Backend.Free(column)
	d.net.Confidence(column, outputs, previous)
	if err := d.weights.Read(ctx, column, odds); err != nil {
		return err
	}
	for _, chain := range chains {
		for i := 0; chain.tree != nil && i < chain.outputs; i++ {
			if confidence := 1 / (1 + math.Exp(-float64(odds[i]))); math.IsNaN(confidence) {
				chain.proposal.Err = speculative.ErrNotFinite
			} else {
				chain.tree.beam[i].confidence = &confidence
			}
		}
		odds = odds[chain.outputs:]
	}
	return nil
}

// last returns the token that ends the text and then a path.
func (g *growth) last(path []int) int {
	if len(path) == 0 {
		path = g.query.Tokens
	}
	return path[len(path)-1]
}

// followWithin drops the beam's paths that have length tokens or more, and returns the path before each remaining
// output.
func (g *growth) followWithin(length int) (paths [][]int) {
	if g.tree == nil {
		return [][]int{g.proposal.Tokens}
	}
	g.tree.beam = slices.DeleteFunc(g.tree.beam, func(n *node) bool { return len(n.path) >= length })
	for _, n := range g.tree.beam {
		paths = append(paths, n.path)
	}
	g.outputs = len(paths)
	return paths
}
