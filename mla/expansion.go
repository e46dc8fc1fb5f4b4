package mla

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// pieceTokens is how much context is expanded at once, in whole pages. It bounds the working memory.
const pieceTokens = 32 * backend.PageSize

// ExpandFrom returns how many new tokens a sequence needs in one pass for the expanded form to be clearly cheaper.
// Use it as [ExpansionOptions.MinTokens]. It returns 0 if that form never pays, and you should then make no
// expansion.
//
// For each head, expanding costs LatentRank·(PlainDim + ValueDim) products for each token of context. It saves
// 2·LatentRank − PlainDim − ValueDim products for each pair of query and key.
func (c Config) ExpandFrom() int {
	// The margin covers writing the keys and values out. Below the floor, the extra operations cost more than they
	// save. The floor also keeps a draft's proposals in the absorbed form.
	const margin, floor = 4, 128
	expanded := c.PlainDim + c.ValueDim
	saved := 2*c.LatentRank - expanded
	if saved <= 0 || c.Window > 0 {
		return 0
	}
	return max(margin*c.LatentRank*expanded/saved, floor)
}

// An Expansion says which sequences of one pass attend in the expanded form, and holds
// their keys and values for one layer at a time. All the layers of the pass share it.
type Expansion struct {
	// scratch is as long as the longest context, since sequences use it in turn.
	scratch backend.Cache
	parts   []part
	plans   []backend.Plan
}

// A part is one expanded sequence, or a run of absorbed ones.
type part struct {
	rows   int
	plan   backend.Plan // over the scratch cache if there are pieces
	pieces []piece
}

// A piece is a stretch of context, as it lies in the latent cache and in the scratch cache.
type piece struct {
	tokens          int
	latent, scratch backend.Plan
}

// ExpansionOptions configures [NewExpansion]. MinTokens and CacheType are required.
type ExpansionOptions struct {
	// MinTokens is the fewest new tokens for which a sequence is expanded; see [Config.ExpandFrom].
	MinTokens int
	// CacheType is the type of the latent cache. Expanded keys and values have the same type, except that FP8
	// becomes BF16.
	CacheType quant.Format
	// Arithmetic is that of attention over the expanded keys and values. The default is float32.
	Arithmetic backend.Arithmetic

	_ [0]func() // no ==, so that fields of any type can be added
}

// NewExpansion prepares a batch for [Attention.ForwardExpanded]. It expands the
// sequences that bring enough new tokens and do not branch, and returns nil if there
// are none. The caller must call Release after the last layer.
func NewExpansion(b backend.Backend, c Config, batch backend.Batch, opts ExpansionOptions) (*Expansion, error) {
	if b == nil || opts.MinTokens <= 0 {
		return nil, errors.New("an expansion needs a backend and a positive MinTokens")
	}
	if err := batch.Check(); err != nil {
		return nil, err
	}
	longest := 0
	for _, s := range batch {
		if opts.expands(s) {
			longest = max(longest, s.Committed+len(s.Parents))
		}
	}
	if longest == 0 {
		return nil, nil
	}
	layout := backend.CacheLayout{
		Pages: pagesFor(longest), Layers: 1, Format: opts.CacheType, Arithmetic: opts.Arithmetic,
		Heads: c.Heads, KeyDim: c.PlainDim + c.RotaryDim, ValueDim: c.ValueDim,
	}
	if layout.Format == quant.FP8 { // whose scales were calibrated for latents
		layout.Format = quant.BF16
	}
	scratch, err := b.NewCache(layout)
	if err != nil {
		return nil, fmt.Errorf("the expanded keys and values of %d tokens do not fit: %w", longest, err)
	}
	e, absorbed := &Expansion{scratch: scratch}, 0
	for i, s := range batch {
		if opts.expands(s) {
			e.addAbsorbed(b, batch[absorbed:i])
			e.addExpanded(b, s)
			absorbed = i + 1
		}
	}
	e.addAbsorbed(b, batch[absorbed:])
	return e, nil
}

func (o ExpansionOptions) expands(s backend.Sequence) bool {
	for i, parent := range s.Parents {
		if parent != i-1 {
			return false
		}
	}
	return s.New >= o.MinTokens
}

func (e *Expansion) addAbsorbed(b backend.Backend, batch backend.Batch) {
	rows := 0
	for _, s := range batch {
		rows += s.New
	}
	if rows > 0 {
		e.parts = append(e.parts, part{rows: rows, plan: e.plan(b, batch...)})
	}
}

func (e *Expansion) addExpanded(b backend.Backend, s backend.Sequence) {
	length, inScratch := s.Committed+len(s.Parents), s
	inScratch.Pages = ascending(0, pagesFor(length))
	p := part{rows: s.New, plan: e.plan(b, inScratch)}
	for from := 0; from < length; from += pieceTokens {
		// Recall and Store heed only slots, so a piece can pose as a text of its own.
		tokens := min(pieceTokens, length-from)
		within := func(pages []int) backend.Plan {
			return e.plan(b, backend.Sequence{Pages: pages[pagesFor(from):pagesFor(from+tokens)], Parents: ascending(-1, tokens), New: tokens})
		}
		p.pieces = append(p.pieces, piece{tokens, within(s.Pages), within(inScratch.Pages)})
	}
	e.parts = append(e.parts, p)
}

func (e *Expansion) plan(b backend.Backend, sequences ...backend.Sequence) backend.Plan {
	plan := b.Plan(sequences)
	e.plans = append(e.plans, plan)
	return plan
}

// Release implements [backend.Resource]. It may be called on nil.
func (e *Expansion) Release() {
	if e == nil {
		return
	}
	for _, plan := range e.plans {
		plan.Release()
	}
	e.scratch.Release()
}

func pagesFor(tokens int) int { return (tokens + backend.PageSize - 1) / backend.PageSize }

func ascending(first, count int) []int {
	values := make([]int, count)
	for i := range values {
		values[i] = first + i
	}
	return values
}
