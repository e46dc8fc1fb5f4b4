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

// queuePiece queues the layers for one piece, and leaves the last layer's results in outputs. With repeats, the work
// may be recorded for replay, so it must have an output for each row and is never cancelled midway.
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
	b, hidden, width := m.weights.Backend, m.info.HiddenSize, m.info.HiddenSize
	if m.mixing != nil {
		width *= m.mixing.States()
	}
	taps, tapsEnd := p.taps(m.info.Layers)
	stream := b.Alloc(p.length, width+len(taps)*hidden)
	defer b.Free(stream)
	residual, tapped := stream.Columns(0, width), func(t tap) backend.Tensor {
		first := width + slices.Index(taps, t)*hidden
		return stream.Columns(first, first+hidden)
	}

	m.network.Embed(residual.Columns(0, hidden), p.tokens)
	for _, image := range p.images {
		b.Write(residual.Columns(0, hidden).Slice(image.from, image.to), image.values())
	}
	layers := m.network.Layers()
	for i, layer := range layers {
		if ctx.Err() != nil {
			return
		}
		for _, t := range taps {
			if t.layer == i {
				m.readTap(tapped(t), residual, t)
			}
		}
		layer.Attend(at, residual)
		if i == len(layers)-1 && !tapsEnd { // nothing reads the other rows from here on
			kept := outputs
			if m.mixing != nil {
				kept = b.Alloc(outputs.Rows, width)
				defer b.Free(kept)
			}
			b.Gather(kept, residual, p.outputs)
			residual = kept
		}
		layer.FeedForward(residual)
	}
	final := residual // which the final norm reads
	if m.mixing != nil {
		if final = outputs; tapsEnd {
			final = b.Alloc(p.length, hidden)
			defer b.Free(final)
		}
		m.mixing.Tap(final, residual, len(layers), true)
	}
	if tapsEnd {
		b.Gather(outputs, final, p.outputs)
	}
	for _, s := range p.members {
		for i, t := range s.taps {
			switch dst := s.hidden.Columns(i*hidden, (i+1)*hidden); t.layer {
			case speculative.NormedTap:
				m.network.Norm(dst, final.Slice(s.rows.from, s.rows.to))
			case m.info.Layers:
				m.readTap(dst, residual.Slice(s.rows.from, s.rows.to), t)
			default:
				b.Copy(dst, tapped(t).Slice(s.rows.from, s.rows.to))
			}
		}
	}
}
