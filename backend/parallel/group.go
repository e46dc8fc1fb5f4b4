package parallel

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// A Group is what a backend from [New] or [NewDry] offers beyond [backend.Backend]. Its methods
// need that backend's lock, except for Layout, Dry, Done and Err.
type Group struct{ f *front }

// GroupOf returns nil for a backend of one device.
func GroupOf(b backend.Backend) *Group {
	switch f := b.(type) {
	case *front:
		return &Group{f}
	case picking:
		return &Group{f.front}
	}
	return nil
}

// Layout returns the group's, with no zero count.
func (g *Group) Layout() Layout { return g.f.layout.filled() }

// Dry reports whether the backend is from [NewDry].
func (g *Group) Dry() bool { return g.f.crew == nil }

// Done is closed when the group fails or is closed. Ranks in other processes are watched even while there is no work.
func (g *Group) Done() <-chan struct{} {
	if g.Dry() {
		return nil
	}
	return g.f.crew.life.Done()
}

// Err returns nil until Done is closed, and then why.
func (g *Group) Err() error {
	if g.Dry() {
		return nil
	}
	return g.f.failure()
}

// Usage describes each rank.
func (g *Group) Usage() []Usage {
	usage := slices.Clone(g.f.usage)
	for rank := range usage {
		usage[rank].Bounded, usage[rank].Free = g.f.devices[rank].Bounded, g.f.devices[rank].free
	}
	return usage
}

// Pieces returns how many pieces a pass of so many tokens should be queued in, each through
// all the layers before the next. Stages then work on different pieces at the same time.
func (g *Group) Pieces(tokens int) int {
	// The pipeline is then full for four fifths of the pass.
	const piecesPerHop = 4
	return max(min(tokens/g.f.pieceTokens, piecesPerHop*g.f.lastStage()), 1)
}

// Attach has every rank map the checkpoint that was opened from path, and read its own slices
// from there. Any other matrix is sent to the ranks whole. Release the result after the
// weights, and before closing the checkpoint.
func (g *Group) Attach(path string, checkpoint *safetensors.Checkpoint) (backend.Resource, error) {
	f := g.f
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return construct(f, func() (backend.Resource, error) {
		a := &atlas{handle: f.newHandle(0)}
		if g.Dry() {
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

// LoadShare is [backend.Backend.Load] for a weight that has a stage, and may be divided. It does
// not wait for the ranks, so an error may come from a later call, or from Sync. A [SplitError]
// always does come from Sync, and covers all the weights since the one before.
func (g *Group) LoadShare(m quant.Matrix, opts backend.LoadOptions, share Share) (backend.Weight, error) {
	return g.f.loadShare(m, opts, share)
}

// NewCache is [backend.Backend.NewCache] for a cache of which each stage holds so many layers.
// The layout's heads are one rank's.
func (g *Group) NewCache(layout backend.CacheLayout, stageLayers []int) (backend.Cache, error) {
	if err := cmp.Or(layout.Check(), g.checkStages(layout.Layers, stageLayers)); err != nil {
		return nil, err
	}
	return g.f.newCache(layout, slices.Clone(stageLayers))
}

// NewStates is the same for [backend.Recurrent.NewStates].
func (g *Group) NewStates(layout backend.StateLayout, stageLayers []int) (backend.States, error) {
	if err := g.checkStages(layout.Layers, stageLayers); err != nil {
		return nil, err
	}
	return g.f.newStates(layout, slices.Clone(stageLayers))
}

func (g *Group) checkStages(layers int, stageLayers []int) error {
	total := 0
	for _, count := range stageLayers {
		total += count
	}
	if len(stageLayers) != g.f.layout.Pipeline || slices.Min(stageLayers) < 0 || total != layers {
		return fmt.Errorf("%d stages cannot hold %d layers as %v", g.f.layout.Pipeline, layers, stageLayers)
	}
	return nil
}
