package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
)

// Tokens are the inputs of a pass. They are IDs on the host or, if that is nil, the one column of OnDevice. After an
// error, OnDevice may be empty.
type Tokens struct {
	IDs      []int
	OnDevice backend.Tensor
}

// Slice returns the tokens in [from, to).
func (t Tokens) Slice(from, to int) Tokens {
	if t.IDs == nil {
		return Tokens{OnDevice: t.OnDevice.Slice(from, to)}
	}
	return Tokens{IDs: t.IDs[from:to]}
}

// KeepsTokens reports whether a backend runs on GPUs that can feed picked tokens to the next pass without the host.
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
