// Package parallel joins several backends into one, by tensor, expert and pipeline parallelism.
//
// Only rank 0 runs a model's code, so no two ranks can decide differently. Its backend records
// the operations of a pass, and at the next wait each rank replays those of its stage, on its
// own slices of the weights. A tensor follows the weights that it meets from stage to stage.
//
// Partial results are gathered and then added in rank order. For one [Layout], a token's row
// therefore has the same bits in any batch, and stages alone change no bit.
package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eaglet/eaglet/backend"
)

// ErrRankFailed marks a rank that died, stalled, or had a fault while others depended on it.
// All ranks then stop, and every later call on their backend fails.
var ErrRankFailed = errors.New("a rank has failed")

const defaultTimeout = time.Minute

// Options configures [New].
type Options struct {
	Layout Layout
	// Timeout is how long a rank may go without progress. Waiting for another is none, so it
	// must exceed a pipeline's longest pass. The default is a minute.
	Timeout time.Duration
	// PieceTokens is the fewest tokens that pass through a pipeline by themselves. Each piece
	// reads the weights again, so the default is 4 on processors and 64 on cards.
	PieceTokens int
}

func (o Options) check() error {
	if o.Timeout < 0 || o.PieceTokens < 0 {
		return fmt.Errorf("the timeout is %v and a piece has %d tokens; neither may be negative", o.Timeout, o.PieceTokens)
	}
	return o.Layout.Check()
}

// New returns the backend of a group of ranks. It takes those of this process, rank 0 first;
// any others must call [Serve]. The ranks are its own from then on, even if it fails.
//
// The backend is a [backend.Picker] if all the ranks' are, and as a [backend.Recurrent] needs them all
// to be. As an [op.Runner] it has the operations that they all have.
// Packages target and draft divide their weights among the ranks. One that is given to Load goes
// whole to each rank of the last stage. A fault that only a rank can see does not stop the other stages' work.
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
	// Timeout bounds the wait for rank 0 to call [New], whose own then applies. The default is a minute.
	Timeout time.Duration

	_ [0]func() // no ==, so that fields of any type can be added
}

// Serve does the work of a rank other than 0, and then closes it. It returns nil once rank 0 has
// closed the group's backend. If ctx ends first, the group fails. Checkpoints must have the
// same paths here as on rank 0's host.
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
