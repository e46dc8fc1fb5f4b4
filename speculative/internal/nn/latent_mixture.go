package nn

import "github.com/eaglet/eaglet/backend"

// LatentExperts describes a narrower space in which a mixture's routed experts work, as in Kimi K3. Its width is the
// Hidden of those experts. The router and the shared expert stay outside it.
type LatentExperts struct {
	// Down projects the residual stream into the space, and Up projects back.
	Down, Up string
	Hidden   int
	// Norm, if set, is applied to the experts' sum.
	Norm    string
	Epsilon float32
}

type latentMixture struct {
	backend        backend.Backend
	routed, shared FeedForward
	norm           Norm
	up             Projection
	width          int
}

// LatentMixture loads a mixture whose routed experts work in that space.
func (m Module) LatentMixture(c Mixture, space LatentExperts) FeedForward {
	l := &latentMixture{backend: m.model.Backend, width: c.Expert.Hidden}
	if c.SharedExpert.Width > 0 {
		l.shared, c.SharedExpert = m.Sub(c.Shared).MLP(c.SharedExpert), MLP{}
	}
	// Each rank holds Down whole, so that there is no exchange between the router and the experts.
	l.routed = m.mixture(c, space.Hidden, m.matrix(m.place, space.Down, l.width, space.Hidden))
	if space.Norm != "" {
		l.norm = m.Norm(space.Norm, l.width, space.Epsilon)
	}
	l.up = m.Projection(Linear{Name: space.Up}, space.Hidden, l.width)
	return l
}

func (l *latentMixture) Forward(residual, x backend.Tensor) {
	sum := l.backend.Alloc(x.Rows, l.width)
	defer l.backend.Free(sum)
	l.routed.Forward(sum, x)
	l.norm.Apply(sum, sum)
	if l.up.Add(residual, sum); l.shared != nil {
		l.shared.Forward(residual, x)
	}
}
