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
	if f := frontOf(b); f != nil && !f.Dry() {
		return f.crew.life.Done()
	}
	return nil
}

func frontOf(b backend.Backend) *front {
	if p, ok := b.(picking); ok {
		return p.front
	}
	f, _ := b.(*front)
	return f
}

var _ placement.Group = (*front)(nil)

func (f *front) Dry() bool { return f.crew == nil }

func (f *front) Layout() placement.Layout { return placement.Layout(f.layout.filled()) }

func (f *front) Err() error {
	if f.Dry() {
		return nil
	}
	return f.failure()
}

func (f *front) Usage() []placement.Usage {
	usage := slices.Clone(f.usage)
	for rank := range usage {
		usage[rank].Bounded, usage[rank].Free = f.devices[rank].Bounded, f.devices[rank].free
	}
	return usage
}

func (f *front) Pieces(tokens int) int {
	// The pipeline is then full for four fifths of the pass.
	const piecesPerHop = 4
	return max(min(tokens/f.pieceTokens, piecesPerHop*f.lastStage()), 1)
}

func (f *front) Attach(path string, checkpoint *safetensors.Checkpoint) (backend.Resource, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return construct(f, func() (backend.Resource, error) {
		a := &atlas{handle: f.newHandle(0)}
		if f.Dry() {
			return a, nil
		}
		a.regions, f.atlases = regionsOf(checkpoint), append(f.atlases, a)
		if f.crew.own.library.checkpoints.Store(a.id, checkpoint); !f.crew.distributed {
			return a, nil
		}
		a.stages = f.allStages()
		files := &attachment{path, fingerprint(checkpoint)}
		for stage := range a.stages.each() {
			f.emit(stage, opAttach, a.id, f.extra(stage, extra{Files: files}))
		}
		return a, nil
	})
}

func (f *front) NewStagedCache(layout backend.CacheLayout, stageLayers []int) (backend.Cache, error) {
	if err := cmp.Or(layout.Check(), f.checkStages(layout.Layers, stageLayers)); err != nil {
		return nil, err
	}
	return f.newCache(layout, slices.Clone(stageLayers))
}

func (f *front) NewStagedStates(layout backend.StateLayout, stageLayers []int) (backend.States, error) {
	if err := f.checkStages(layout.Layers, stageLayers); err != nil {
		return nil, err
	}
	return f.newStates(layout, slices.Clone(stageLayers))
}

func (f *front) checkStages(layers int, stageLayers []int) error {
	total := 0
	for _, count := range stageLayers {
		total += count
	}
	if len(stageLayers) != f.layout.Pipeline || slices.Min(stageLayers) < 0 || total != layers {
		return fmt.Errorf("%d stages cannot hold %d layers as %v", f.layout.Pipeline, layers, stageLayers)
	}
	return nil
}
