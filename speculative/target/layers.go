package target

import (
	"context"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A routineKey has all that a piece's operations depend on, besides their tensors and plans.
type routineKey struct {
	model   *Model
	members string
}

// queuePiece leaves the last layer's results in outputs. A piece that repeats has an output for each row, and is never cut short.
func (m *Model) queuePiece(ctx context.Context, p piece, outputs backend.Tensor, repeats bool) error {
	at := m.weights.NewPass(p.rows)
	if !repeats {
		at.ExpandFrom = m.expandFrom
		m.queueLayers(ctx, at, p, outputs)
		return at.End()
	}
	var members []byte
	tensors := []backend.Tensor{p.tokens.OnDevice, outputs}
	for _, s := range p.members {
		if len(s.taps) > 0 {
			members, tensors = fmt.Append(members, s.rows.from, s.taps), append(tensors, s.hidden)
		}
	}
	at.Repeat(m.weights.Backend, routineKey{m, string(members)}, tensors, func() { m.queueLayers(context.Background(), at, p, outputs) })
	return at.End()
}

// queueLayers stops at the next layer if ctx ends.
func (m *Model) queueLayers(ctx context.Context, at *nn.Pass, p piece, outputs backend.Tensor) {
	// The inputs of tapped layers lie beside the residual stream, so that they go from stage to stage with it.
	b, hidden, taps := m.weights.Backend, m.info.HiddenSize, p.taps()
	inner, _ := slices.BinarySearch(taps, m.info.Layers)
	taps, tapsEnd := taps[:inner], inner < len(taps)
	stream := b.Alloc(p.length, (1+len(taps))*hidden)
	defer b.Free(stream)
	residual, tapped := stream.Columns(0, hidden), func(layer int) backend.Tensor {
		place := 1 + slices.Index(taps, layer)
		return stream.Columns(place*hidden, (place+1)*hidden)
	}

	m.network.Embed(residual, p.tokens)
	layers := m.network.Layers()
	for i, layer := range layers {
		if ctx.Err() != nil {
			return
		}
		if slices.Contains(taps, i) {
			b.Copy(tapped(i), residual)
		}
		layer.Attend(at, residual)
		if i == len(layers)-1 && !tapsEnd { // nothing reads the other rows from here on
			b.Gather(outputs, residual, p.outputs)
			residual = outputs
		}
		layer.FeedForward(residual)
	}
	if tapsEnd {
		b.Gather(outputs, residual, p.outputs)
	}
	for _, s := range p.members {
		for i, tap := range s.taps {
			switch dst := s.hidden.Columns(i*hidden, (i+1)*hidden); tap {
			case speculative.NormedTap:
				m.network.Norm(dst, residual.Slice(s.rows.from, s.rows.to))
			case m.info.Layers:
				b.Copy(dst, residual.Slice(s.rows.from, s.rows.to))
			default:
				b.Copy(dst, tapped(tap).Slice(s.rows.from, s.rows.to))
			}
		}
	}
}
