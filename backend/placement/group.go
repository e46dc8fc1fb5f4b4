// Package placement connects model code, which declares how each weight is split, with package parallel,
// which does the splitting. It is only for eaglet's own packages, and may change in any release.
package placement

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// A Group is a backend of several ranks. Its methods need the backend's lock, except for Dry, Layout and Err.
type Group interface {
	// Dry reports whether the group has no devices, and only checks and counts its work.
	Dry() bool
	// Layout returns how the ranks are arranged.
	Layout() Layout
	// Err returns why the group can do no more, or nil.
	Err() error
	// Usage describes each rank.
	Usage() []Usage
	// Pieces returns how many pieces a pass of so many tokens should be queued in, each through
	// all the layers before the next. Stages then work on different pieces at the same time.
	Pieces(tokens int) int
	// Attach has every rank map the checkpoint that was opened from path, and read its own slices
	// from there. Any other matrix is sent to the ranks whole. Release the result after the
	// weights, and before closing the checkpoint.
	Attach(path string, checkpoint *safetensors.Checkpoint) (backend.Resource, error)
	// LoadShare is [backend.Backend.Load] for a weight that has a stage, and may be divided. It does
	// not wait for the ranks, so an error may come from a later call, or from Sync. A refused split
	// always does come from Sync, and covers all the weights since the one before.
	LoadShare(m quant.Matrix, opts backend.LoadOptions, share Share) (backend.Weight, error)
	// NewStagedCache is [backend.Backend.NewCache] for a cache of which each stage holds so many layers.
	// The layout's heads are one rank's.
	NewStagedCache(layout backend.CacheLayout, stageLayers []int) (backend.Cache, error)
	// NewStagedStates is the same for [backend.Recurrent.NewStates].
	NewStagedStates(layout backend.StateLayout, stageLayers []int) (backend.States, error)
}

// GroupOf returns nil for a backend of one device.
func GroupOf(b backend.Backend) Group {
	group, _ := b.(Group)
	return group
}

// OnCards reports whether a backend's devices have memory of their own.
func OnCards(b backend.Backend) bool {
	if group := GroupOf(b); group != nil {
		return group.Usage()[0].Bounded
	}
	_, bounded := b.(backend.Bounded)
	return bounded
}
