// Package parallel joins several backends into one, by tensor, expert and pipeline parallelism. Each backend is a rank.
//
// Only rank 0 runs a model's code, so no two ranks can decide differently. The group records the operations of a
// pass. At the next wait, each rank replays those of its stage on its own slices of the weights, which it reads
// from the checkpoint itself. A tensor moves to the stage of the weights that it is multiplied by.
//
// # Exactness
//
// Partial results are gathered and then added in rank order. For one [Layout], a token's row therefore has the
// same bits in any batch and with any [Collective]. Pipeline stages change no bit, but tensor parallelism changes
// the order of sums.
//
// Rounding activations to integers would turn the last bit of a sum into a whole step, and groups that were
// reordered (act-order) cannot be sliced. So with a checkpoint's own rounding of activations, with such groups,
// and with Int8 or Int4 packing on CPUs, ranks gather instead of summing, and experts stay whole. That gives the
// same bits as one CPU, but a layer takes twice as many exchanges, and experts send a row for each choice.
//
// Every rank of a stage computes the routing, so all must round alike. A mix of instruction sets or chips that
// do not is refused.
package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eaglet/eaglet/backend"
)

// ErrRankFailed means that a rank died, stalled, or had a fault while others depended on it. All ranks then
// stop, and every later call on the group's backend fails. A checkpoint that is cut short under a rank in another
// process is such a fault, and so fails every engine that shares the group.
var ErrRankFailed = errors.New("a rank has failed")

const defaultTimeout = time.Minute

// Options configures [New].
type Options struct {
	// Layout arranges the ranks.
	Layout Layout
	// Timeout is how long a rank may go without progress. Waiting for another rank is not progress, so
	// this must be longer than a pipeline's longest pass. The default is a minute.
	Timeout time.Duration
	// PieceTokens is the smallest piece that a pipeline cuts a pass into, so that its stages can work at the same
	// time. Each piece reads the weights again, so the default is 4 tokens on processors and 64 on cards. On cards,
	// a pass that is long enough for the experts' tiled kernel is cut only into pieces that are long enough too.
	PieceTokens int
}

func (o Options) check() error {
	if o.Timeout < 0 || o.PieceTokens < 0 {
		return fmt.Errorf("the timeout is %v and a piece has %d tokens; neither may be negative", o.Timeout, o.PieceTokens)
	}
	return o.Layout.Check()
}

// New returns the backend of a group of ranks. Pass it the ranks of this process, rank 0 first. Ranks in
// other processes must call [Serve]. The group owns the ranks from then on, and closes them even if New fails.
//
// The backend is a [backend.Picker] if every rank's is. It runs recurrent layers, and an operation of package op,
// only if every rank does. To replace an operation, wrap each rank's backend and not the group.
//
// Packages target and draft divide their weights among the ranks. A weight that is given to Load goes whole to
// each rank of the last stage. A fault that only one rank can see does not stop the other stages' work.
func New(ctx context.Context, opts Options, ranks ...Rank) (backend.Backend, error) {
	if err := cmp.Or(opts.check(), checkRanks(opts.Layout, ranks)); err != nil {
		return nil, errors.Join(err, abandon(ranks...))
	}
	c, devices, err := startCoordinator(ctx, opts.Layout.filled(), cmp.Or(opts.Timeout, defaultTimeout), ranks)
	if err != nil {
		return nil, err
	}
	return newGroup(opts, c, devices, opsOf(ranks[0].Backend)), nil
}

// ServeOptions configures [Serve].
type ServeOptions struct {
	// Timeout bounds the wait for rank 0 to call [New]. After that, [Options.Timeout] applies. The default is a minute.
	Timeout time.Duration

	_ [0]func() // no ==, so that fields of any type can be added
}

// Serve does the work of a rank other than 0, and then closes it. It returns nil once rank 0 has
// closed the group's backend. If ctx ends first, the group fails. Checkpoints must have the
// same paths here as on rank 0's host. The rank compares their headers, and samples of their weights, with rank 0's.
func Serve(ctx context.Context, rank Rank, opts ServeOptions) error {
	if rank.Backend == nil || rank.Collective == nil || rank.Collective.Rank() == 0 || opts.Timeout < 0 {
		return errors.Join(errors.New("serving takes a backend, the collective of a rank other than 0, and a timeout that is not negative"), abandon(rank))
	}
	w := newWorker(rank, new(checkpointTable), cmp.Or(opts.Timeout, defaultTimeout))
	w.remote = true
	return w.serve(ctx)
}

func checkRanks(layout Layout, ranks []Rank) error {
	if len(ranks) == 0 {
		return errors.New("no rank was given")
	}
	seen := make(map[int]bool)
	for i, r := range ranks {
		switch {
		case r.Backend == nil || r.Collective == nil:
			return errors.New("a rank lacks its backend or its collective")
		case r.Collective.Size() != layout.Ranks():
			return fmt.Errorf("%v takes %d ranks, but there are %d", layout, layout.Ranks(), r.Collective.Size())
		case i == 0 && r.Collective.Rank() != 0 || seen[r.Collective.Rank()]:
			return errors.New("rank 0 must come first, and no rank twice")
		}
		seen[r.Collective.Rank()] = true
	}
	return nil
}

// abandon closes ranks without waiting for any other.
func abandon(ranks ...Rank) (err error) {
	for _, r := range ranks {
		if r.Collective != nil {
			r.Collective.Abort()
			err = errors.Join(err, r.Collective.Close())
		}
		if r.Backend != nil {
			err = errors.Join(err, r.Backend.Close())
		}
	}
	return err
}
