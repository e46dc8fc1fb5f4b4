package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
)

// Tokens are the inputs of a pass: IDs on the host or, without those, the one column of OnDevice. After a fault, that may be zero.
type Tokens struct {
	IDs      []int
	OnDevice backend.Tensor
}

// Slice returns tokens from up to to.
func (t Tokens) Slice(from, to int) Tokens {
	if t.IDs == nil {
		return Tokens{OnDevice: t.OnDevice.Slice(from, to)}
	}
	return Tokens{IDs: t.IDs[from:to]}
}

// KeepsTokens reports whether a backend is on cards that can go from one pass to the next without the host's seeing a token.
func KeepsTokens(b backend.Backend) bool {
	_, picks := b.(backend.Picker)
	return picks && placement.OnCards(b) && op.Check(b, op.Lookup{}) == nil
}

// WriteTokens fills a column with ids.
func WriteTokens(b backend.Backend, column backend.Tensor, ids []int) Tokens {
	values := make([]float32, len(ids))
	for i, id := range ids {
		values[i] = float32(id)
	}
	b.Write(column, values)
	return Tokens{OnDevice: column}
}
