package placement

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A Layout is a valid parallel.Layout with no zero count, and converts to one.
type Layout struct {
	Tensor, Expert, Pipeline int
	StageLayers              []int
}

// LayoutOf returns a backend's layout. One that is not a [Group] has a single rank.
func LayoutOf(b backend.Backend) Layout {
	if group := GroupOf(b); group != nil {
		return group.Layout()
	}
	return Layout{Tensor: 1, Expert: 1, Pipeline: 1}
}

// Stages returns how many of a model's layers each stage holds. Unless StageLayers says otherwise,
// spare layers go to the stages before the last, which has the output matrix and the draft.
func (l Layout) Stages(layers int) ([]int, error) {
	if len(l.StageLayers) > 0 {
		total := 0
		for _, count := range l.StageLayers {
			total += min(count, layers+1)
		}
		if total != layers {
			return nil, fmt.Errorf("the stages have %v layers, but the model has %d in all", l.StageLayers, layers)
		}
		return l.StageLayers, nil
	}
	if layers < l.Pipeline {
		return nil, fmt.Errorf("%d layers cannot fill %d stages; pipeline parallelism from 1 to %d works", layers, l.Pipeline, layers)
	}
	counts := slices.Repeat([]int{layers / l.Pipeline}, l.Pipeline)
	for i := range layers % l.Pipeline {
		counts[l.Pipeline-2-i]++
	}
	return counts, nil
}
