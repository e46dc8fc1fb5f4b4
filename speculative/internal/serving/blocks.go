package serving

import (
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A BlockKind says what a [Block] holds.
type BlockKind int

// These are the kinds of block.
const (
	ReasoningBlock BlockKind = iota
	TextBlock
	CallBlock
)

// A Block is a run of reasoning or of text, or one call, which has an ID and a Name.
type Block struct {
	Kind     BlockKind
	ID, Name string
}

// A BlockWriter is given an answer as blocks, one after another.
type BlockWriter interface {
	Open(Block)
	// Extend adds text, or a piece of a call's arguments, to the open block. It is never empty.
	Extend(piece string)
	// Close ends the open block. The flag says that a limit on tokens ended the answer inside the block.
	Close(cut bool)
}

// Blocks divides the deltas of one answer into blocks.
type Blocks struct {
	Writer BlockWriter

	open  bool
	kind  BlockKind
	calls int // that have begun
}

// Add takes the next delta, whose parts are in the order that [engine.Delta] describes.
func (b *Blocks) Add(delta engine.Delta) {
	pieces := delta.ToolCalls
	for ; len(pieces) > 0 && pieces[0].Index < b.calls; pieces = pieces[1:] {
		b.extend(CallBlock, pieces[0].Arguments)
	}
	b.extend(ReasoningBlock, delta.Reasoning)
	b.extend(TextBlock, delta.Text)
	for _, piece := range pieces {
		if piece.Index >= b.calls {
			b.calls = piece.Index + 1
			b.begin(Block{CallBlock, piece.ID, piece.Name})
		}
		b.extend(CallBlock, piece.Arguments)
	}
	if delta.Summary != nil {
		b.end(delta.Summary.FinishReason == speculative.FinishLength)
	}
}

// CallBytes is about what a writer holds if it keeps these pieces of calls.
func CallBytes(pieces []chat.ToolCallDelta) (size int) {
	const perBlock = 256
	for _, piece := range pieces {
		if size += len(piece.Arguments); piece.Name != "" {
			size += perBlock + len(piece.ID) + len(piece.Name)
		}
	}
	return size
}

// HasCalls reports whether a call has begun.
func (b *Blocks) HasCalls() bool { return b.calls > 0 }

func (b *Blocks) extend(kind BlockKind, piece string) {
	if piece == "" {
		return
	}
	if !b.open || b.kind != kind {
		b.begin(Block{Kind: kind})
	}
	b.Writer.Extend(piece)
}

func (b *Blocks) begin(block Block) {
	b.end(false)
	b.open, b.kind = true, block.Kind
	b.Writer.Open(block)
}

func (b *Blocks) end(cut bool) {
	if b.open {
		b.open = false
		b.Writer.Close(cut)
	}
}
