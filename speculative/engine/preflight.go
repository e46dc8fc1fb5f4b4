package engine

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
)

// preflight plans the model, to find errors before a download or a copy to a GPU that may take many minutes.
func (o *opening) preflight(ctx context.Context) error {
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
		if o.isOnDisk(ctx, o.model) && (!o.draftIsCheckpoint() || o.isOnDisk(ctx, o.Draft)) {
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

func (o *opening) isOnDisk(ctx context.Context, model string) bool {
	offline := o.Hub
	offline.Offline, offline.Logger = true, nil
	_, err := Resolve(ctx, model, offline)
	return err == nil
}
