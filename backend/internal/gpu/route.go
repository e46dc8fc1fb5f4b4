package gpu

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// mostExperts leaves three words for each in every chip's shared memory.
const mostExperts = 4096

func checkExpertCount(count int) error {
	if count > mostExperts {
		return fmt.Errorf("%w: %d experts; the limit is %d", errors.ErrUnsupported, count, mostExperts)
	}
	return nil
}

// Route implements [backend.Backend].
func (b *Backend) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	ids, weights, l := b.view(dst.Experts), b.view(dst.Weights), b.view(logits)
	biases := b.optionalVector(bias, l.cols)
	if err := errors.Join(routing.Check(l.cols), checkExpertCount(l.cols)); err != nil {
		b.fail(fmt.Errorf("Route: %w", err))
	}
	if !b.require(ids.rows == l.rows && ids.cols == routing.Chosen && weights.sameShape(ids), "Route: the shapes do not fit") {
		return
	}
	s := shape{x: l.rows, threads: b.threadsFor(l.cols, kernels.MostThreads), shared: kernels.ReduceBytes + 3*floatBytes*l.cols}
	launch(b, kernels.Route, s, kernels.RouteArgs{
		IDs: ids.View, Weights: weights.View, Logits: l.View, Bias: biases,
		Experts: int32(l.cols), Chosen: int32(routing.Chosen), Groups: int32(max(routing.Groups, 1)), ChosenGroups: int32(routing.ChosenGroups),
		Softmax: kernels.FlagOf(routing.Softmax), Normalize: kernels.FlagOf(routing.Normalize), Scale: routing.Scale,
	})
}
