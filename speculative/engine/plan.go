package engine

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/hub"
)

// Devices are those that a [Plan] is for. The zero value is one processor.
type Devices struct {
	Layout parallel.Layout
	// Memory is the bytes that eaglet may use on each rank, or one number for all. The ranks
	// are then taken to be cards, and without it processors.
	Memory []int64
}

// A Plan says what a model and its draft would take of their devices.
type Plan struct {
	// Draft and Skipped are as in [Info].
	Draft   string
	Skipped []string
	Ranks   []RankPlan
	// CacheTokens is what all requests could hold together, and MaxContext what one could.
	CacheTokens, MaxContext int
	// DraftTokens is the number of proposals in [RankPlan.Round]: that of the options, or else 3 if there is a draft.
	// It is less if the draft cannot make so many.
	DraftTokens int
	// Rounds gives the draft's work and the model's separately: for the options' DraftTokens, or else for several numbers of proposals.
	Rounds []RoundPlan
}

// A RankPlan is one device's part of a [Plan].
type RankPlan struct {
	Stage int
	// Weights is in bytes, which a device may pad, and CacheTokenBytes is for one token. Both count the model and its draft.
	Weights, CacheTokenBytes int64
	// States is set aside for a recurrent model's running requests and checkpoints.
	States int64
	// Plain is the work for one token without the draft, and Round that of drafting and verifying. Both are for one request.
	Plain, Round Work
}

// NewPlan checks a model and its draft as [Open] would, but from their configs and the headers of
// their tensors alone. It downloads no weights, and no tokenizers, which it therefore compares only
// if it has both. It ignores the options' Backend and Threads.
//
// If the devices are too small, the error wraps a [backend.MemoryError], and the plan is returned too.
func NewPlan(ctx context.Context, model string, opts Options, devices Devices) (*Plan, error) {
	return newOpening(model, opts).plan(ctx, devices, true)
}

func (o *opening) plan(ctx context.Context, devices Devices, countsWork bool) (plan *Plan, err error) {
	dry, err := parallel.NewDry(devices.Layout, len(devices.Memory) > 0)
	if err != nil {
		return nil, invalid(err)
	}
	if count, ranks := len(devices.Memory), devices.Layout.Ranks(); count > 1 && count != ranks || count > 0 && slices.Min(devices.Memory) < 0 {
		return nil, fault.Errorf(speculative.ErrInvalid, "the memory is %v; it needs one size, or as many as there are ranks (%d)", devices.Memory, ranks)
	}
	o.Backend, o.backend, o.memory, o.Threads, o.LoadProgress = dry, dry, devices.Memory, 0, nil
	o.Logger = slog.New(slog.DiscardHandler) // only the hub's warnings concern a plan
	defer func() { err = errors.Join(err, closeAll(o.owned)) }()
	if err := o.check(dry); err != nil {
		return nil, err
	}
	if err := o.fetch(ctx, o.outline); err != nil {
		return nil, err
	}
	draft, err := o.openParts(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := speculative.NewDecoder(o.target, o.decoderOptions(draft)); err != nil {
		return nil, err
	}
	plan = &Plan{Draft: o.draftName, Skipped: o.skipped}
	for _, usage := range usageOf(dry) {
		plan.Ranks = append(plan.Ranks, RankPlan{Stage: usage.Stage, Weights: usage.Weights, CacheTokenBytes: usage.CacheTokenBytes, States: o.stateBytes(usage)})
	}
	if countsWork {
		if err := o.countWork(ctx, plan, draft); err != nil {
			return nil, err
		}
	}
	if plan.MaxContext, err = o.longestText(); err == nil {
		plan.CacheTokens, _, err = o.sizeCaches()
	}
	return plan, err
}

type closerFunc func()

func (f closerFunc) Close() error {
	f()
	return nil
}

func (o *opening) outline(ctx context.Context, model string, opts HubOptions) (string, error) {
	if err := checkpoint.RefuseOtherKinds(model); err != nil {
		return "", err
	}
	dir, remove, err := hub.Outline(ctx, model, opts.internal())
	o.owned, o.lacksTokenizers = append(o.owned, closerFunc(remove)), o.lacksTokenizers || dir != model
	if _, local := errors.AsType[*fs.PathError](err); local {
		err = fault.Mark(errNoOutline, err)
	}
	return dir, err
}

var errNoOutline = errors.New("the headers cannot be stored")

// foresee refuses what is bound to fail, before a download or a copy to a card that may take many minutes.
func (o *opening) foresee(ctx context.Context) error {
	devices := Devices{Layout: parallel.Layout(placement.LayoutOf(o.backend))}
	o.backend.Lock()
	usage := usageOf(o.backend)
	o.backend.Unlock()
	for _, device := range usage {
		if device.Bounded {
			devices.Memory = append(devices.Memory, device.Free)
		}
	}
	if len(devices.Memory) < len(usage) {
		devices.Memory = nil
		if o.isAtHand(ctx, o.model) && (!o.draftIsCheckpoint() || o.isAtHand(ctx, o.Draft)) {
			return nil
		}
	}
	planned := newOpening(o.model, o.Options)
	_, err := planned.plan(ctx, devices, false)
	o.declined = planned.declined
	if errors.Is(err, errNoOutline) { // as in a container that can write only to its cache
		o.Logger.InfoContext(ctx, "the model is checked only after its download", "cause", err)
		return nil
	}
	return err
}

func (o *opening) isAtHand(ctx context.Context, model string) bool {
	offline := o.Hub
	offline.Offline, offline.Logger = true, nil
	_, err := Resolve(ctx, model, offline)
	return err == nil
}
