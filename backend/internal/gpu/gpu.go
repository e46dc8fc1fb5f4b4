// Package gpu is the backend that CUDA and HIP share. Operations check their arguments and
// record launches, which go to one stream in batches; a batch that repeats becomes a graph.
// All device memory comes from one allocation, so a pass asks the driver for none.
//
// # Weights
//
// Weights go up as they are stored, and the card rearranges them into tiles. They keep their size, with these
// exceptions. INT4 takes 32 bits for a group's scale and zero point, or 64 bits for each 32 weights if its scales
// are F32. A group is padded to a multiple of 32 columns, or of 64 in FP8. The first pass makes a float32 copy of
// each vector, and a copy of kv_b_proj that is split by heads. That copy is in BF16 if the matrix was packed, and
// is the only weight that is ever rounded.
//
// # Arithmetic
//
// Products round their inputs to BF16, also for weights that were packed to integers at load. Attention rounds
// queries and softmax weights to the cache's 16-bit type, which is F16 for an FP8 cache. Recurrent layers work in
// float32. Most operations have one kernel for a few tokens and another for many. Both cut their sums at the
// same places, which depend only on the matrix or the position, so they give the same bits.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
)

// A Backend is a [backend.Backend], a [backend.Picker], a [backend.Recurrent] and an [op.Runner] on one card.
type Backend struct {
	sharing sync.Mutex
	vendor  *Vendor
	logger  *slog.Logger
	device
	pool     pool
	queue    queue
	params   paramBuffer
	staging  staging
	routines routines

	// plain marks the kernels whose plain fallbacks run instead.
	plain map[kernels.Kernel]bool
	// replaced names those that failed their check.
	replaced []string
	// splitsInTurn makes a short pass attend as a long one does, for the check at opening.
	splitsInTurn bool
	// releases counts released resources, plans aside, so that routines and lists of experts need checking only after one.
	releases int
	// unconfirmed is the link of the transfers since the last wait, if there were any.
	unconfirmed Link
	err         error // the first fault since the last Sync
}

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Bounded = (*Backend)(nil)
	_ backend.Picker  = (*Backend)(nil)
	_ op.Runner       = (*Backend)(nil)

	errClosed = errors.New("the backend is closed")
)

// Open starts a backend on one of the vendor's cards.
func (v *Vendor) Open(opts backend.GPUOptions) (backend.Backend, error) {
	b := &Backend{vendor: v, logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), plain: make(map[kernels.Kernel]bool)}
	if err := b.start(opts); err != nil {
		return nil, errors.Join(b.named(err), b.Close())
	}
	return b, nil
}

func (b *Backend) start(opts backend.GPUOptions) error {
	if !(opts.MemoryFraction >= 0 && opts.MemoryFraction <= 1) {
		return fmt.Errorf("the memory fraction is %v; it must be from 0 to 1", opts.MemoryFraction)
	}
	library, cards, err := b.vendor.start(opts.Library)
	if err != nil {
		return err
	}
	if opts.Device < 0 || opts.Device >= len(cards) {
		return fmt.Errorf("%w with index %d; there are %d", backend.ErrNoDevice, opts.Device, len(cards))
	}
	card := cards[opts.Device]
	if card.Unusable != nil {
		return fmt.Errorf("%w (%s)", card.Unusable, card.Name)
	}
	image, err := b.vendor.readImage(card.image)
	if err != nil {
		return err
	}
	b.device = device{driver: library, card: card, image: image}
	b.open(kernels.SharedBytes(b.vendor.Lanes))
	memory, err := b.claim(opts.MemoryFraction)
	if err != nil {
		return err
	}
	b.pool = newPool(memory)
	if b.openTransfers(); b.failure != nil {
		return b.failure
	}
	if opts.PlainKernels {
		for k := range kernels.All {
			b.plain[kernels.Kernel(k)] = true
		}
	} else if err := b.checkKernels(); err != nil {
		return err
	}
	if opts.NoGraphs {
		return nil
	}
	b.queue.graphs = newGraphs()
	return b.checkGraphs()
}

// Lock implements [backend.Backend].
func (b *Backend) Lock() { b.sharing.Lock() }

// Unlock implements [backend.Backend].
func (b *Backend) Unlock() { b.sharing.Unlock() }

// Name implements [backend.Backend].
func (b *Backend) Name() string {
	name := fmt.Sprintf("%s (%s, %s, driver %s, %.1f GB claimed", b.vendor.Name, b.card.Name, b.Chip, b.vendor.Version(int(b.version)), float64(b.pool.size)/1e9)
	if len(b.replaced) > 0 {
		name += "; plain kernels replace " + strings.Join(b.replaced, ", ")
	} else if len(b.plain) > 0 {
		name += "; plain kernels"
	}
	if b.queue.graphs.abandoned {
		name += "; single launches replace graphs"
	}
	return name + ")"
}

// FreeMemory implements [backend.Bounded].
func (b *Backend) FreeMemory() int64 {
	b.endFusible()
	return b.pool.freeBytes()
}

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	if b.driver == nil || errors.Is(b.failure, errClosed) {
		return nil
	}
	b.created = append(b.created, b.queue.graphs.evict(0)...)
	b.queue, b.params, b.staging, b.routines = queue{}, paramBuffer{}, staging{}, routines{}
	return b.named(b.close())
}

// Sync implements [backend.Backend]. A driver's wait cannot be interrupted, so ctx is looked at only afterwards.
func (b *Backend) Sync(ctx context.Context) error {
	b.wait()
	err := cmp.Or(b.failure, b.err)
	b.err = nil
	return cmp.Or(b.named(err), ctx.Err())
}

func (b *Backend) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", b.vendor.Name, err)
}

// ok reports whether operations may go on.
func (b *Backend) ok() bool { return b.err == nil && b.failure == nil }

// fail records err, unless it is nil or another fault came first, and reports whether the operation may go on.
func (b *Backend) fail(err error) bool {
	b.err = cmp.Or(b.err, err)
	return b.ok()
}

// require is fail for a condition.
func (b *Backend) require(holds bool, fault string) bool {
	return holds && b.ok() || b.fail(errors.New(fault))
}

// A resourceBase is the part of each resource that says whose it is, and has its device memory.
type resourceBase struct {
	owner  *Backend
	memory []span
}

// Release implements [backend.Resource]. The stream's order keeps later users of the memory behind queued work.
func (h *resourceBase) Release() {
	if h.owner != nil {
		h.owner.releases++
		h.owner.give(h.memory...)
		*h = resourceBase{}
	}
}

// take adds lasting memory to the resource.
func (h *resourceBase) take(size int) (address uint64, err error) {
	s, err := h.owner.pool.takeLow(size)
	if err == nil {
		h.memory = append(h.memory, s)
	}
	return s.address, err
}

func (h *resourceBase) heldBy(b *Backend) bool { return h.owner == b }

// A planBase is the resourceBase of a plan, which has no memory and lasts for one pass.
type planBase struct{ owner *Backend }

// Release implements [backend.Resource].
func (p *planBase) Release() { p.owner = nil }

func (p *planBase) heldBy(b *Backend) bool { return p.owner == b }

// held returns the backend's own form of a resource, or records a fault and returns an empty one.
func held[T any, P interface {
	*T
	heldBy(*Backend) bool
}](b *Backend, resource any) P {
	if own, ok := resource.(P); b.require(ok && own.heldBy(b), "an argument is missing, released, or from another backend") {
		return own
	}
	return new(T)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
