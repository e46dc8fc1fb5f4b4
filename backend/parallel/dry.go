package parallel

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// NewDry returns the backend of a group that has no devices. engine.NewPlan runs a model on it, to check and count
// the model's operations. It reads no weights, has zeros in every tensor, and takes every operation of [op.All].
// With bounded, its ranks stand for cards, which are [backend.Bounded], instead of processors.
func NewDry(layout Layout, bounded bool) (backend.Backend, error) {
	if err := layout.Check(); err != nil {
		return nil, err
	}
	devices := slices.Repeat([]device{{Name: "nothing", Recurs: true, DeltaVariants: true, Bounded: bounded, Gathers: bounded}}, layout.Ranks())
	return newGroup(Options{Layout: layout}, nil, devices, op.All()), nil
}
