package cli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/mpi"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
)

// A sharding holds the values of the flags for several ranks.
type sharding struct {
	parallel.Options
	noNCCL bool
}

func (s *sharding) declare() {
	flag.IntVar(&s.Layout.Tensor, "tp", 1, "tensor parallelism: the `ranks` that share each layer")
	flag.IntVar(&s.Layout.Expert, "ep", 1, "expert parallelism: 1, or the same number of `ranks` as -tp, to give each rank whole experts")
	flag.IntVar(&s.Layout.Pipeline, "pp", 1, "pipeline parallelism: the `stages` that the layers are cut into")
	flag.Func("stage-layers", "the `layers` in each stage, such as 33,28 (default: nearly equal)", func(text string) (err error) {
		s.Layout.StageLayers, err = Ints(text)
		if len(s.Layout.StageLayers) == 1 {
			return errors.New("there must be at least two stages")
		}
		return err
	})
	flag.DurationVar(&s.Timeout, "rank-timeout", time.Minute, "how long a rank may make no progress before all the ranks fail")
	flag.BoolVar(&s.noNCCL, "no-nccl", false, "copy tensors between GPUs through host memory instead of using NCCL or RCCL")
}

// Layout returns the sharding that the flags ask for.
func (m *Model) Layout() (parallel.Layout, error) {
	l := m.sharding.Layout
	if err := CheckPositive(map[string]int64{"tp": int64(l.Tensor), "ep": int64(l.Expert), "pp": int64(l.Pipeline), "rank-timeout": int64(m.sharding.Timeout)}); err != nil {
		return l, err
	}
	if !IsSet("pp") && len(l.StageLayers) > 0 {
		l.Pipeline = len(l.StageLayers)
	}
	return l, l.Check()
}

// Main is [Main] for a program that opens a backend. Under an MPI launcher only rank 0 calls run, and the others serve it.
func (m *Model) Main(help Help, run func(ctx context.Context) error) {
	Main(help, func(ctx context.Context) error {
		if !mpi.Launched() {
			return run(ctx)
		}
		world, err := mpi.Join(mpi.Options{})
		if err != nil {
			return err
		}
		if world.Rank() > 0 {
			return m.serve(world)
		}
		if m.launched, err = m.lead(ctx, world); err != nil {
			return err
		}
		return errors.Join(run(ctx), m.launched.Close())
	})
}

func (m *Model) lead(ctx context.Context, world *mpi.World) (backend.Backend, error) {
	layout, err := m.launchedLayout(world)
	if err != nil {
		return nil, errors.Join(err, world.Close())
	}
	return m.openGroup(ctx, layout, localRank{world.LocalRank(), world.LocalSize(), true}, world)
}

func (m *Model) serve(world *mpi.World) error {
	signal.Ignore(os.Interrupt, syscall.SIGTERM) // rank 0 gets them too, and may have requests to finish
	if _, err := m.launchedLayout(world); err != nil {
		return world.Close() // rank 0 says why
	}
	ranks, err := m.openRanks(context.Background(), localRank{world.LocalRank(), world.LocalSize(), true}, world)
	if err == nil {
		err = parallel.Serve(context.Background(), ranks[0], parallel.ServeOptions{Timeout: max(m.sharding.Timeout, startLimit)})
	}
	if err != nil {
		return fmt.Errorf("on rank %d, %w", world.Rank(), err)
	}
	return nil
}

func (m *Model) launchedLayout(world *mpi.World) (parallel.Layout, error) {
	layout, err := m.Layout()
	if err == nil && layout.Ranks() != world.Size() {
		err = fmt.Errorf("the launcher started %d processes, but -tp times -pp is %d; each process is one rank", world.Size(), layout.Ranks())
	}
	return layout, err
}

// OpenBackend opens the backend that the flags ask for. Under auto, it says on standard
// error which it chose and why. The caller must close it, after the engines that use it.
func (m *Model) OpenBackend(ctx context.Context) (backend.Backend, error) {
	layout, err := m.Layout()
	switch ranks := layout.Ranks(); {
	case err != nil || m.launched != nil:
		return m.launched, err
	case ranks == 1:
		return m.openDevice(localRank{of: 1}, true)
	default:
		return m.openGroup(ctx, layout, localRank{of: ranks}, parallel.InProcess(ranks)...)
	}
}

func (m *Model) openGroup(ctx context.Context, layout parallel.Layout, first localRank, collectives ...parallel.Collective) (backend.Backend, error) {
	ranks, err := m.openRanks(ctx, first, collectives...)
	if err != nil {
		return nil, err
	}
	return parallel.New(ctx, parallel.Options{Layout: layout, Timeout: m.sharding.Timeout}, ranks...)
}

// startLimit is how long ranks wait for each other's cards to start.
const startLimit = 5 * time.Minute

// openRanks gives each of this process's collectives a device, from the first local rank on.
func (m *Model) openRanks(ctx context.Context, at localRank, collectives ...parallel.Collective) (ranks []parallel.Rank, err error) {
	defer func() {
		for i := 0; i < len(collectives) && err != nil; i++ {
			if collectives[i].Abort(); i < len(ranks) {
				err = errors.Join(err, ranks[i].Backend.Close())
			}
		}
	}()
	for _, collective := range collectives {
		b, err := m.openDevice(at, collective.Rank() == 0)
		if err != nil {
			return ranks, err
		}
		ranks = append(ranks, parallel.Rank{Backend: b, Collective: collective})
		at.index++
	}
	if m.sharding.noNCCL {
		return ranks, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("not every rank was ready after %v", startLimit))
	defer cancel()
	// Another process's error arrives only as text. So a rank checks its own backend to learn that NCCL does not apply.
	_, onCPU := ranks[0].Backend.(*cpu.Backend)
	switch connected, err := nccl.Connect(ctx, nccl.Options{}, ranks...); {
	case err == nil:
		return connected, nil
	case errors.Is(err, backend.ErrNoLibrary) && collectives[0].Rank() == 0:
		fmt.Fprintf(os.Stderr, "warning: tensors go between cards through the host, which is slower (%s)\n", firstCause(err))
	case !errors.Is(err, backend.ErrNoLibrary) && !onCPU:
		return ranks, fmt.Errorf("%w; -no-nccl goes through the host instead", err)
	}
	return ranks, nil
}

// A localRank is a rank's index among the ranks on its host, and their number.
type localRank struct {
	index, of int
	launched  bool
}

// threads returns given, or if that is 0, the rank's share of the cores.
func (r localRank) threads(given int) int { return cmp.Or(given, max(runtime.GOMAXPROCS(0)/r.of, 1)) }

// onCard returns a vendor that opens the rank's own card. Having too few cards is an error, so auto does not
// fall back to the CPU.
func (r localRank) onCard(v vendor, list func(library string) ([]backend.GPU, error)) vendor {
	if r.of == 1 {
		return v
	}
	return vendor{v.name, func(opts backend.GPUOptions) (backend.Backend, error) {
		switch cards, err := list(opts.Library); {
		case err != nil:
			return nil, err
		case len(cards) == 0 || len(cards) == 1 && r.launched: // as when a launcher shows each process its own
		case opts.Device > len(cards)-r.of:
			return nil, fmt.Errorf("%d ranks on this host need a %s card each, from number %d on, but it has %d", r.of, v.name, opts.Device, len(cards))
		default:
			opts.Device += r.index
		}
		return v.open(opts)
	}}
}
