package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// Vocabulary describes the two matrices that have a row for each token.
type Vocabulary struct {
	Embedding, Output string
	Tokens, Hidden    int
	// Tied lets the embedding stand in for an output matrix that the checkpoint lacks.
	Tied bool
}

// Tables turn tokens into hidden states, and hidden states into logits.
type Tables struct {
	backend           backend.Backend
	embedding, output backend.Weight
	embeddingAt       placement.Place
	// Stored is the two matrices in the mapped files, for a draft to borrow.
	Stored struct{ Embedding, Output quant.Matrix }
}

// Tables loads a target's embedding and output matrix.
func (m Module) Tables(v Vocabulary) *Tables {
	w := m.model
	embedding := w.Linear(m.prefix+v.Embedding, v.Tokens, v.Hidden)
	output, tied := embedding, v.Tied && !m.Has(v.Output)
	if !tied {
		output = w.Linear(m.prefix+v.Output, v.Tokens, v.Hidden)
	}
	// Quantizing the output matrix can double a model's KL divergence. The float formats leave it alone, as their
	// makers' tools do, and the integer formats use 8 bits.
	format := quant.None
	if w.Quantize == quant.Int8 || w.Quantize == quant.Int4 {
		format = quant.Int8
	}
	first, last := w.Placement.InLayer(0).AsTable(), w.Placement.AtEnd().AsTable()
	t := &Tables{backend: w.Backend, embeddingAt: first}
	if tied && format == quant.None && output.Activations.Format == "" && first.Beside(last) {
		t.output = w.Load(first, output, format)
		t.embedding = t.output // a device would otherwise hold two copies
	} else {
		t.embedding, t.output = w.LoadExact(first, embedding), w.Load(last, output, format)
	}
	t.Stored.Embedding, t.Stored.Output = embedding.Matrix, output.Matrix
	return t
}

// DraftTables loads a draft's embedding, and its output matrix of the given number of rows. If the checkpoint lacks
// either, it borrows the target's where that fits. Call it before loading any other weight.
func (m Module) DraftTables(v Vocabulary, outputs int, lentEmbedding, lentOutput quant.Matrix) *Tables {
	w, at := m.model, m.place.AsTable()
	ownOrLent := func(name string, rows int, lent quant.Matrix) checkpoint.Linear {
		if !m.Has(name) && lent.Rows == rows && lent.Cols == v.Hidden {
			return w.Borrow(m.prefix+name, lent)
		}
		return w.Linear(m.prefix+name, rows, v.Hidden)
	}
	embedding, output := ownOrLent(v.Embedding, v.Tokens, lentEmbedding), ownOrLent(v.Output, outputs, lentOutput)
	return &Tables{backend: w.Backend, embedding: w.LoadExact(at, embedding), output: w.Load(at, output, w.Quantize)}
}

// SharedTables is [Module.Tables] for a draft that uses its target's tables. It loads only those that are not on its
// devices already. Call it before loading any other weight.
func (m Module) SharedTables(v Vocabulary, lent *Tables) *Tables {
	w, at := m.model, m.place.AsTable()
	if lent == nil || lent.backend != w.Backend {
		return m.Tables(v)
	}
	shared := *lent
	if !lent.embeddingAt.Beside(at) {
		shared.embedding, shared.embeddingAt = w.LoadExact(at, w.Borrow(m.prefix+v.Embedding, lent.Stored.Embedding)), at
	}
	return &shared
}

// A Lender, embedded in a target, lends its loaded tables to drafts without an exported method.
type Lender struct{ tables *Tables }

// Lend returns a lender of these tables.
func Lend(tables *Tables) Lender { return Lender{tables} }

func (l Lender) lent() *Tables { return l.tables }

// LentBy returns the tables that a target lends, or nil if it embeds no [Lender].
func LentBy(target any) *Tables {
	if lender, ok := target.(interface{ lent() *Tables }); ok {
		return lender.lent()
	}
	return nil
}

// Embed sets each row of dst to its token's embedding.
func (t *Tables) Embed(dst backend.Tensor, tokens Tokens) { embed(t.backend, dst, t.embedding, tokens) }

func embed(b backend.Backend, dst backend.Tensor, table backend.Weight, tokens Tokens) {
	if tokens.IDs == nil {
		op.Run(b, op.Lookup{Dst: dst, IDs: tokens.OnDevice, Table: table})
	} else {
		b.Embed(dst, table, tokens.IDs)
	}
}

// Output sets dst to the logits of hidden.
func (t *Tables) Output(dst, hidden backend.Tensor) {
	t.backend.MatMul(hidden, backend.Product{Dst: dst, Weight: t.output})
}
