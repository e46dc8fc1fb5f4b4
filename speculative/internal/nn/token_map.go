package nn

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// A TokenMap gives the target's token for each logit of a draft. The zero value is for a whole vocabulary.
type TokenMap struct {
	IDs []int
	// Vector holds the same map on the backend, if that picks tokens itself.
	Vector backend.Weight
}

// TokenMap loads the first of these tensors that exists. Entry i is the offset from logit i to its token. The tensor
// may be absent if the draft has a logit for every token.
func (m Module) TokenMap(logits, tokens int, names ...string) (t TokenMap) {
	w := m.model
	found := slices.IndexFunc(names, w.Has)
	if found < 0 && logits == tokens {
		return t
	}
	offsets := w.Tensor(names[max(found, 0)], logits)
	if !w.Failed() && offsets.DType != safetensors.I64 {
		w.Fail(fmt.Errorf("tensor %s has type %s, not I64", offsets.Name, offsets.DType))
	}
	var values []float32
	for i := 0; i < logits && !w.Failed(); i++ {
		id := i + int(binary.LittleEndian.Uint64(offsets.Data[8*i:]))
		if t.IDs, values = append(t.IDs, id), append(values, float32(id)); id < 0 || id >= tokens {
			w.Fail(fmt.Errorf("tensor %s maps logit %d to token %d, outside the vocabulary of %d", offsets.Name, i, id, tokens))
		}
	}
	if _, picks := w.Backend.(backend.Picker); picks {
		vector, err := quant.FromFloats(values, len(values), quant.F32)
		w.Fail(err)
		t.Vector = w.LoadExact(m.place, checkpoint.Linear{Name: offsets.Name, Matrix: vector})
	}
	return t
}
