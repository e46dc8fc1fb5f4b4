package gpu

import (
	"cmp"
	"errors"
	"sync"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/stage"
)

// A Stage is a backend's part in the all-gathers of several ranks, which are entries of its batches.
//
// NCCL wants all ranks to launch an operation directly, or all from graphs that they captured together.
// Their batches differ, so they vote on each that has all-gathers.
type Stage struct {
	b     *Backend
	link  Link
	votes votes

	// using is held while graphs are started, made or dropped, since Leave may come at any time.
	using sync.Mutex
	// graphs are those with all-gathers.
	graphs graphs
	left   bool
}

// gatherArgs are count floats from each rank, which lie one after another from an address on.
type gatherArgs struct{ address, count uint64 }

var errLeft = errors.New("the rank has left its stage")

// Join makes the backend a rank of a stage. From then on it makes graphs only in [Stage.Settle].
func (b *Backend) Join(link Link, peers stage.Peers) *Stage {
	s := &Stage{b: b, link: link, votes: newVotes(peers)}
	if b.queue.graphs.on() {
		s.graphs = newGraphs()
		s.graphs.proven = true
	}
	b.queue.stage = s
	return s
}

// AllGather is as in [stage.Gatherer]. After a fault that awaits Sync, or with a bad tensor, it queues nothing.
func (s *Stage) AllGather(all backend.Tensor) error {
	b, ranks := s.b, s.votes.Ranks
	if !b.ok() {
		return b.named(cmp.Or(b.failure, b.err))
	}
	v := b.view(all)
	if !b.require(v.rows > 0 && v.rows%ranks == 0 && v.Stride == int64(v.cols), "in AllGather, the tensor has gaps, or not as many rows for each rank") {
		return b.takeFault()
	}
	b.launchGather(gatherArgs{uint64(v.Values), uint64(v.rows / ranks * v.cols)})
	return b.Failure()
}

func (s *Stage) gather(args gatherArgs) error {
	return s.link.Gather(s.b.stream, s.votes.First, s.votes.Ranks, args.address, int(args.count))
}

// startBatch starts one with all-gathers.
func (s *Stage) startBatch() {
	s.using.Lock()
	defer s.using.Unlock()
	b, q, g := s.b, &s.b.queue, &s.graphs
	if !s.usable() {
		return
	}
	known := g.find(q.batch)
	common, capture, err := s.votes.onBatch(q.gathers, known, g.worthCapturing(q.batch, known != nil))
	if b.failure = err; err != nil {
		return
	}
	if b.unconfirmed = s.link; common != nil {
		b.startGraph(g, common)
		return
	}
	if capture {
		g.want(q, s.votes.gathers)
	}
	if b.launchEach(q.batch); b.failure == nil {
		b.failure = s.votes.catchUp()
	}
}

// usable fails the backend if the link is gone.
func (s *Stage) usable() bool {
	b := s.b
	if b.failure = cmp.Or(b.failure, s.link.Err()); s.left {
		b.failure = cmp.Or(b.failure, errLeft)
	}
	return b.failure == nil
}

// Settle is as in [stage.Gatherer].
func (s *Stage) Settle(idle bool) (wantsIdle bool, err error) {
	s.using.Lock()
	defer s.using.Unlock()
	b, own := s.b, &s.b.queue.graphs
	if idle && s.usable() {
		b.run(func() {
			b.renewGraphs(own, alone)
			b.renewGraphs(&s.graphs, s.poll)
		})
	}
	return len(own.wanted)+len(s.graphs.wanted) > 0, b.Failure()
}

func (s *Stage) poll(yes bool) bool {
	if s.b.failure == nil {
		yes, s.b.failure = s.votes.unanimous(yes)
	}
	return yes && s.b.failure == nil
}

// Leave destroys the graphs that have all-gathers, for which NCCL waits before it lets go of a communicator.
// Any goroutine may call it, once the transfers are done or are being aborted.
func (s *Stage) Leave() error {
	s.using.Lock()
	defer s.using.Unlock()
	s.left = true
	b, instances := s.b, s.graphs.evict(0)
	if len(instances) == 0 {
		return nil
	}
	return b.OnCard(func() error {
		_ = b.driver.Call(driver.SyncStream, b.stream) // a fault of the card is for the backend to report
		return b.named(b.destroy(instances))
	})
}
