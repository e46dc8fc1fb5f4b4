package parallel

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/safetensors"
)

// Done returns a channel that is closed when a backend from [New] fails or is closed, and nil for
// any other. Ranks in other processes are watched even while there is no work.
func Done(b backend.Backend) <-chan struct{} {
	if g, ok := b.(*group); ok && !g.Dry() {
		return g.coordinator.life.Done()
	} else if p, ok := b.(pickingGroup); ok {
		return Done(p.group)
	}
	return nil
}

var _ placement.Group = (*group)(nil)

func (g *group) Dry() bool { return g.coordinator == nil }

func (g *group) Layout() placement.Layout { return placement.Layout(g.layout.filled()) }

func (g *group) Err() error {
	if g.Dry() {
		return nil
	}
	return g.failure()
}

func (g *group) Usage() []placement.Usage {
	usage := slices.Clone(g.usage)
	for rank := range usage {
		usage[rank].Bounded, usage[rank].Free = g.devices[rank].Bounded, g.devices[rank].free
	}
	return usage
}

func (g *group) Pieces(tokens int) int {
	// The pipeline is then full for four fifths of the pass.
	const piecesPerHop = 4
	return max(min(tokens/g.pieceTokens, piecesPerHop*g.lastStage()), 1)
}

func (g *group) Attach(path string, checkpoint *safetensors.Checkpoint) (backend.Resource, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return construct(g, func() (backend.Resource, error) {
		a := &addressIndex{handle: g.newHandle(0)}
		if g.Dry() {
			return a, nil
		}
		a.regions, g.indexes = regionsOf(checkpoint), append(g.indexes, a)
		if g.coordinator.own.checkpointTable.checkpoints.Store(a.id, checkpoint); !g.coordinator.distributed {
			return a, nil
		}
		a.stages = g.allStages()
		g.emitOn(a.stages, opAttach, payload{Files: &attachment{path, fingerprint(checkpoint)}}, a.id)
		return a, nil
	})
}

func (g *group) NewStagedCache(layout backend.CacheLayout, stageLayers []int) (backend.Cache, error) {
	if err := cmp.Or(layout.Check(), g.checkStages(layout.Layers, stageLayers)); err != nil {
		return nil, err
	}
	return g.newCache(layout, slices.Clone(stageLayers))
}

func (g *group) NewStagedStates(layout backend.StateLayout, stageLayers []int) (backend.States, error) {
	if err := g.checkStages(layout.Layers, stageLayers); err != nil {
		return nil, err
	}
	return g.newStates(layout, slices.Clone(stageLayers))
}

func (g *group) checkStages(layers int, stageLayers []int) error {
	total := 0
	for _, count := range stageLayers {
		total += count
	}
	if len(stageLayers) != g.layout.Pipeline || slices.Min(stageLayers) < 0 || total != layers {
		return fmt.Errorf("%d stages cannot hold %d layers as %v", g.layout.Pipeline, layers, stageLayers)
	}
	return nil
}
