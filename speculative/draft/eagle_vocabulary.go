package draft

import (
	"encoding/binary"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// loadVocabulary loads the embedding, the output matrix and its token ids. The
// tensors decide what is borrowed: tie_word_embeddings is wrong in some heads.
func (e *Eagle) loadVocabulary(root string, target speculative.Target) {
	w, hidden, outputs := e.weights, int(e.config.layers.HiddenSize), int(e.config.DraftVocabulary)
	var lentEmbedding, lentOutput quant.Matrix
	if lender, ok := target.(Tables); ok {
		lentEmbedding, lentOutput = lender.Tables()
	}
	ownOrLent := func(name string, rows int, lent quant.Matrix) checkpoint.Linear {
		if !w.HasLinear(name) && lent.Rows == rows && lent.Cols == hidden {
			return w.Borrow(name, lent)
		}
		return w.Linear(name, rows, hidden)
	}
	embedding, head := ownOrLent(root+"embed_tokens", e.info.Vocabulary, lentEmbedding), ownOrLent("lm_head", outputs, lentOutput)
	table := w.AtEnd().AsTable()
	e.net.embedding, e.net.head = table.LoadExact(embedding), table.Load(head, w.Quantize)

	name := "d2t"
	if w.Has(root + name) {
		name = root + name
	}
	if outputs != e.info.Vocabulary || w.Has(name) {
		if offsets := w.Tensor(name, outputs); !w.Failed() {
			ids, err := targetIDs(offsets, e.info.Vocabulary)
			e.net.targetIDs = ids
			w.Fail(err)
		}
	}
	if _, picks := w.Backend.(backend.Picker); picks && e.net.targetIDs != nil {
		vector, err := asVector(e.net.targetIDs)
		w.Fail(err)
		e.net.targetIDVector = w.AtEnd().LoadExact(checkpoint.Linear{Name: name, Matrix: vector})
	}
}

func asVector(ids []int) (quant.Matrix, error) {
	values := make([]float32, len(ids))
	for i, id := range ids {
		values[i] = float32(id)
	}
	return quant.FromFloats(values, len(values), quant.F32)
}

// targetIDs reads d2t, which holds each target id less its index.
func targetIDs(offsets safetensors.Tensor, vocabulary int) ([]int, error) {
	if offsets.DType != safetensors.I64 {
		return nil, fmt.Errorf("tensor %s has type %s, not I64", offsets.Name, offsets.DType)
	}
	ids := make([]int, offsets.Shape[0])
	for i := range ids {
		ids[i] = i + int(binary.LittleEndian.Uint64(offsets.Data[8*i:]))
		if ids[i] < 0 || ids[i] >= vocabulary {
			return nil, fmt.Errorf("tensor %s maps logit %d to token %d, outside the vocabulary of %d", offsets.Name, i, ids[i], vocabulary)
		}
	}
	return ids, nil
}
