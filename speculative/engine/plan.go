package engine

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/hub"
)

// Devices describes the hardware that [NewPlan] plans for. The zero value is one CPU.
type Devices struct {
	// Layout says how the model is split between the devices, which are also called ranks.
	Layout parallel.Layout
	// Memory is the number of bytes that may be used on each rank. One number applies to all ranks. If Memory
	// is set, the ranks are GPUs, and otherwise they are CPUs.
	Memory []int64
}

// A Plan says how much memory and work a model and its draft would need. [NewPlan] returns it.
type Plan struct {
	// Draft describes the draft, as [Info.Draft] does.
	Draft string
	// Skipped lists the tensors that would not be used.
	Skipped []string
	// Ranks has an entry for each device.
	Ranks []RankPlan
	// CacheTokens is how many tokens the cache could hold for all requests together.
	CacheTokens int
	// MaxContext is how many tokens one request could have.
	MaxContext int
	// DraftTokens is the number of proposed tokens that [RankPlan.Round] assumes. It is [Options.DraftTokens]
	// if that is set, and otherwise 3. It is less if the draft cannot propose so many, and 0 without a draft.
	DraftTokens int
	// Rounds compares the draft's work with the model's. It has an entry for Options.DraftTokens if that is
	// set, and otherwise for several numbers of proposed tokens. It counts bytes, not time; see [Work].
	Rounds []RoundPlan
}

// A RankPlan is one device's part of a [Plan].
type RankPlan struct {
	// Stage is the device's pipeline stage, counted from 0.
	Stage int
	// Weights is the size in bytes of the device's share of the model and the draft. A real device may add
	// padding.
	Weights int64
	// CacheTokenBytes is the size of one token in the device's cache, for the model and the draft together.
	CacheTokenBytes int64
	// States is the number of bytes reserved for the running and saved states of a recurrent model.
	States int64
	// Plain is the work to decode one token of one request without the draft.
	Plain Work
	// Round is the work to draft and verify [Plan.DraftTokens] tokens of one request.
	Round Work
}

// NewPlan works out whether a model and its draft fit the devices, without downloading their weights. It makes
// the checks of [Open] from the config files and tensor headers alone, so it needs no GPU. It compares the two
// tokenizers only if both are already on disk. It ignores opts.Backend and opts.Threads.
//
// If the devices are too small, it returns both the plan and an error that wraps a [backend.MemoryError].
//
// For a model that is not downloaded, it writes the headers to sparse files in the temporary folder. That
// folder's file system must support sparse files, as ext4, XFS, tmpfs, APFS and NTFS do. On any other, Windows
// gives an error, and other systems give the files their full size.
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
