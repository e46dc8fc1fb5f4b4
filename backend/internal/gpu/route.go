package gpu

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/fault"
)

// mostExperts leaves three words for each in every chip's shared memory.
const mostExperts = 4096

func checkExpertCount(count int) error {
	if count > mostExperts {
		return fault.Unsupported("%d experts; the limit is %d", count, mostExperts)
	}
	return nil
}

// routingOf records a fault unless the rule can choose among so many experts.
func (b *Backend) routingOf(name string, r backend.Routing, bias backend.Weight, experts int) kernels.Routing {
	biases := b.optionalVectors(bias, 1, experts)
	if err := errors.Join(r.Check(experts), checkExpertCount(experts)); err != nil {
		b.fail(fmt.Errorf("in %s, %w", name, err))
	}
	return kernels.Routing{
		Bias: biases, Experts: int32(experts), Chosen: int32(r.Chosen), Groups: int32(max(r.Groups, 1)), ChosenGroups: int32(r.ChosenGroups),
		Softmax: kernels.FlagOf(r.Softmax), Normalize: kernels.FlagOf(r.Normalize), Scale: r.Scale,
	}
}

// routingBytes is the shared memory that routing one token takes.
func routingBytes(experts int) int { return kernels.RoutingWords * floatBytes * experts }

// Route implements [backend.Backend].
func (b *Backend) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	ids, weights, l := b.view(dst.Experts), b.view(dst.Weights), b.view(logits)
	args := kernels.RouteArgs{IDs: ids.View, Weights: weights.View, Logits: l.View, Routing: b.routingOf("Route", routing, bias, l.cols)}
	if b.require(ids.rows == l.rows && ids.cols == routing.Chosen && weights.sameShape(ids), "in Route, the shapes do not fit") {
		launch(b, kernels.Route, shape{x: l.rows, threads: b.vendor.Lanes, shared: routingBytes(l.cols)}, args)
	}
}
