package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A coordinator runs on rank 0. It sends each rank its program, and collects the replies.
type coordinator struct {
	layout Layout
	own    *worker
	// distributed is set if some ranks are in other processes.
	distributed bool
	// life is cancelled when the group fails or closes, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc
	// others are the goroutines of this process's other ranks, and of sendHeartbeats.
	others  sync.WaitGroup
	closing []error // of each of those ranks

	mu          sync.Mutex // is held for a run
	encoders    []encoder  // by stage
	lastContact []time.Time
	decoders    []decoder // by rank
}

// A request is one set of programs, which rank 0 sends and then waits for.
type request struct {
	programs []program // by stage
	// values, if set, is the number of values that the program of stage source reads back at its end. readOnly says
	// that it does nothing else, so only that stage's first rank is needed.
	values, source int
	readOnly       bool
}

// An outcome has a reply for each rank that was asked.
type outcome struct {
	replies []*reply
	values  []float32 // valid until the next run
}

var errClosed = errors.New("the backend is closed")

func startCoordinator(ctx context.Context, layout Layout, timeout time.Duration, ranks []Rank) (*coordinator, []device, error) {
	files := new(checkpointTable)
	c := &coordinator{
		layout: layout, own: newWorker(ranks[0], files, timeout), distributed: len(ranks) < layout.Ranks(), closing: make([]error, len(ranks)),
		encoders: make([]encoder, layout.Pipeline), lastContact: make([]time.Time, layout.Pipeline), decoders: make([]decoder, layout.Ranks()),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	for i, rank := range ranks[1:] {
		c.others.Go(func() {
			if err := newWorker(rank, files, timeout).serve(context.Background()); !errors.Is(err, ErrRankFailed) {
				c.closing[i] = err
			}
		})
	}
	answers, err := c.run(ctx, c.toAll(program{[]int{int(opHandshake), 0}, []payload{{Handshake: &handshake{protocol, layout, timeout}}}}))
	var devices []device
	if err == nil {
		devices, err = devicesOf(answers.replies, layout)
	}
	if err == nil {
		err = c.joinGatherers(ctx, devices)
	}
	if err != nil {
		return nil, nil, errors.Join(err, c.close())
	}
	if c.distributed {
		c.others.Go(c.sendHeartbeats)
	}
	return c, devices, nil
}

func (c *coordinator) toAll(p program) request {
	return request{programs: slices.Repeat([]program{p}, c.layout.Pipeline)}
}

// heartbeatInterval lets both ends of a quiet link tell that the other is alive.
func (c *coordinator) heartbeatInterval() time.Duration { return c.own.timeout / 8 }

func (c *coordinator) sendHeartbeats() {
	for ticks := time.Tick(max(c.heartbeatInterval(), time.Millisecond)); c.life.Err() == nil; {
		select {
		case <-ticks:
			_, _ = c.run(context.Background(), c.toAll(program{})) // a failure is kept in life
		case <-c.life.Done():
		}
	}
}

// run has the ranks replay a request, and waits for them. Any error ends the group's life.
func (c *coordinator) run(ctx context.Context, r request) (outcome, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.runLocked(ctx, r)
}

func (c *coordinator) runLocked(ctx context.Context, r request) (outcome, error) {
	if c.life.Err() != nil {
		return outcome{}, context.Cause(c.life)
	}
	result := new(outcome)
	err := c.own.guard(ctx, func(ctx context.Context) error {
		asked, err := c.dispatch(r)
		if err == nil {
			*result, err = c.collect(ctx, r, asked)
		}
		if err == nil {
			err = c.settle(ctx, result.replies)
		}
		return err
	})
	if err != nil {
		c.end(err)
		return outcome{}, err
	}
	return *result, nil
}

// dispatch returns the other ranks that it sent a program to.
func (c *coordinator) dispatch(r request) (asked []int, err error) {
	for stage := range r.programs {
		first, end := max(stage*c.layout.Tensor, 1), (stage+1)*c.layout.Tensor
		switch due := c.distributed && time.Since(c.lastContact[stage]) > c.heartbeatInterval(); {
		case !due && len(r.programs[stage].Code) == 0:
			continue
		case !due && r.readOnly:
			end = stage*c.layout.Tensor + 1
		default:
			c.lastContact[stage] = time.Now()
		}
		if first >= end {
			continue
		}
		message, err := c.encoders[stage].message(&r.programs[stage])
		for rank := first; rank < end && err == nil; rank++ {
			asked, err = append(asked, rank), c.own.Send(rank, message)
		}
		if err != nil {
			return nil, err
		}
	}
	return asked, nil
}

// collect does rank 0's part, and then waits for the others.
func (c *coordinator) collect(ctx context.Context, r request, asked []int) (o outcome, err error) {
	o.replies = make([]*reply, c.layout.Ranks())
	if o.replies[0], err = c.own.replay(ctx, r.programs[0]); err != nil {
		return o, err
	}
	if o.values = c.own.hostValues(r.values); r.values > 0 && r.source > 0 {
		err = c.own.receiveValues(ctx, r.source*c.layout.Tensor, o.values)
	}
	for _, rank := range asked {
		if o.replies[rank] = new(reply); err == nil {
			err = c.decoders[rank].receive(ctx, &c.own.link, rank, o.replies[rank])
		}
	}
	return o, err
}

// close tells the ranks to stop. It does not return an earlier failure again.
func (c *coordinator) close() (err error) {
	c.mu.Lock()
	if c.life.Err() == nil {
		_, err = c.runLocked(context.Background(), c.toAll(program{Code: []int{int(opShutdown)}}))
	}
	c.end(errClosed)
	c.mu.Unlock()
	err = errors.Join(err, c.own.close())
	c.others.Wait()
	return errors.Join(err, errors.Join(c.closing...))
}

// devicesOf refuses a stage whose ranks round differently. Each computes the routing
// for itself, so they would sooner or later choose different experts for one token.
func devicesOf(replies []*reply, layout Layout) ([]device, error) {
	devices := make([]device, len(replies))
	for rank, r := range replies {
		if r.Fault != nil || r.Device == nil {
			return nil, cmp.Or(r.Fault, &fault{Text: fmt.Sprintf("rank %d did not describe its device", rank)})
		}
		devices[rank] = *r.Device
		devices[rank].free = r.Free
		if first := rank / layout.Tensor * layout.Tensor; devices[rank].Arithmetic != devices[first].Arithmetic {
			return nil, fmt.Errorf("ranks %d and %d share a stage but not their arithmetic: one is %s, and the other %s", first, rank, devices[first].Name, r.Device.Name)
		}
	}
	return devices, nil
}
