package target

import (
	"context"

	"github.com/eaglet/eaglet/speculative"
)

// ExpandFrom lowers the threshold of a model that expands prompts to what a fixture's prompts reach.
func (m *Model) ExpandFrom(tokens int) { m.expandFrom = min(m.expandFrom, tokens) }

// State returns the matrices and windows of all recurrent layers, after the sequence's committed and settled tokens.
func (m *Model) State(ctx context.Context, s speculative.Sequence, layers, heads int) ([]float32, error) {
	bytes, _ := m.RecurrentBytes()
	b, values := m.weights.Backend, make([]float32, bytes/4)
	all := b.Alloc(layers*heads, len(values)/(layers*heads))
	defer b.Free(all)
	for layer := range layers {
		part := b.Alloc(heads, all.Cols)
		s.(*sequence).cached.RecallState(part, layer)
		b.Copy(all.Slice(layer*heads, (layer+1)*heads), part)
		b.Free(part)
	}
	return values, b.Read(ctx, all, values)
}
