package parallel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const mostTensorRanks, mostStages = 128, 64

// A Layout arranges ranks as Pipeline stages of Tensor ranks each. Rank 0 is in the first
// stage, and a stage's ranks are consecutive. A zero field means 1.
type Layout struct {
	// Tensor ranks, up to 128, each hold a slice of every layer of their stage.
	Tensor int
	// Expert is 1, or equal to Tensor, which gives each rank whole routed experts instead of slices.
	Expert int
	// Pipeline stages, up to 64, each hold consecutive layers. The last also holds the draft.
	Pipeline int
	// StageLayers, if set, is the number of layers in each stage. By default they are shared out
	// evenly, and spare ones go to the stages before the last.
	StageLayers []int
}

func (l Layout) filled() Layout {
	return Layout{cmp.Or(l.Tensor, 1), cmp.Or(l.Expert, 1), cmp.Or(l.Pipeline, len(l.StageLayers), 1), slices.Clone(l.StageLayers)}
}

// Ranks returns how many the layout takes.
func (l Layout) Ranks() int {
	l = l.filled()
	return l.Tensor * l.Pipeline
}

// Check returns why no model could have this layout, or nil.
func (l Layout) Check() error {
	switch l = l.filled(); {
	case l.Tensor < 1 || l.Tensor > mostTensorRanks:
		return fmt.Errorf("tensor parallelism is %d; it must be from 1 to %d", l.Tensor, mostTensorRanks)
	case l.Pipeline < 1 || l.Pipeline > mostStages:
		return fmt.Errorf("pipeline parallelism is %d; it must be from 1 to %d", l.Pipeline, mostStages)
	case l.Expert != 1 && l.Expert != l.Tensor:
		return fmt.Errorf("expert parallelism is %d; it must be 1 or equal to tensor parallelism, which is %d", l.Expert, l.Tensor)
	case len(l.StageLayers) > 0 && (len(l.StageLayers) != l.Pipeline || slices.Min(l.StageLayers) < 1):
		return fmt.Errorf("the stages have %v layers; each of the %d stages needs a count, of at least 1", l.StageLayers, l.Pipeline)
	}
	return nil
}

// String gives the layout as "TP 4, EP 4, PP 2".
func (l Layout) String() string {
	var parts []string
	if l = l.filled(); l.Tensor > 1 || l.Pipeline == 1 {
		parts = append(parts, fmt.Sprint("TP ", l.Tensor))
	}
	if l.Expert > 1 {
		parts = append(parts, fmt.Sprint("EP ", l.Expert))
	}
	if l.Pipeline > 1 {
		parts = append(parts, fmt.Sprint("PP ", l.Pipeline))
	}
	return strings.Join(parts, ", ")
}
