// Package paralleltest checks an implementation of [parallel.Collective] against the
// interface's contract, in the manner of testing/fstest.
package paralleltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/eaglet/eaglet/backend/internal/attempt"
	"github.com/eaglet/eaglet/backend/parallel"
)

// Check returns the first fault that it finds, naming the rank and the part of the check:
//
//   - Messages of any length arrive whole and in order, from the rank that was asked for.
//   - Send copies and does not wait, and a message travels while its sender does other work.
//   - A Receive that its context ends loses nothing.
//   - A bad peer is an error, and never a panic.
//   - A [parallel.Direct] moves tensors bit for bit, in order with the backend's other
//     work, and touches nothing outside its views. No other collective needs a backend.
//
// It takes all the ranks that this process has, and every process must call it. Ranks that pass
// are left open and usable. After a fault they are out of step, so it aborts them. It does the
// same if ctx ends, and returns the context's error alone.
func Check(ctx context.Context, ranks ...parallel.Rank) error {
	return check(ctx, limits{part: 2 * time.Minute, pause: 5 * time.Second}, ranks)
}

// limits bounds how long a part may take, and how long a rank pauses to show that another goes on.
type limits struct{ part, pause time.Duration }

type part struct {
	name string
	run  func(*probe)
}

var parts = []part{
	{"bad peers", badPeers},
	{"order", order},
	{"Send copies", sendCopies},
	{"received bytes last", receivedBytesLast},
	{"crossing sends", crossingSends},
	{"ended context", endedContext},
	{"Send does not wait", sendDoesNotWait},
	{"progress", progress},
}

func check(ctx context.Context, limits limits, ranks []parallel.Rank) error {
	if err := checkNumbering(ranks); err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	abort := func() {
		for _, rank := range ranks {
			rank.Collective.Abort()
		}
	}
	// Only Abort ends a wait in Send or Sync.
	stop := context.AfterFunc(running, abort)
	var group sync.WaitGroup
	for _, rank := range ranks {
		group.Go(func() { runParts(running, fail, limits, rank) })
	}
	group.Wait()
	if stop() && running.Err() == nil {
		return nil
	}
	abort()
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(running)
}

func checkNumbering(ranks []parallel.Rank) error {
	if len(ranks) == 0 {
		return errors.New("there is no rank to check")
	}
	seen := map[int]bool{}
	for _, rank := range ranks {
		c := rank.Collective
		if c == nil {
			return errors.New("a rank has no collective")
		}
		_, direct := c.(parallel.Direct)
		switch {
		case c.Rank() < 0 || c.Rank() >= c.Size():
			return fmt.Errorf("a collective has rank %d of %d", c.Rank(), c.Size())
		case c.Size() != ranks[0].Collective.Size():
			return fmt.Errorf("the collectives have sizes %d and %d", ranks[0].Collective.Size(), c.Size())
		case seen[c.Rank()]:
			return fmt.Errorf("two collectives have rank %d", c.Rank())
		case direct && rank.Backend == nil:
			return fmt.Errorf("rank %d moves tensors, but has no backend", c.Rank())
		}
		seen[c.Rank()] = true
	}
	return nil
}

func runParts(ctx context.Context, fail func(error), limits limits, rank parallel.Rank) {
	p := &probe{ctx: ctx, Collective: rank.Collective, backend: rank.Backend, longestPause: limits.pause}
	all := parts
	if _, ok := rank.Collective.(parallel.Direct); ok {
		all = slices.Concat(parts, exchangeParts)
	}
	for _, part := range all {
		if ctx.Err() != nil {
			return
		}
		report := func(err error) { fail(fmt.Errorf("rank %d: %s: %w", p.Rank(), part.name, err)) }
		late := time.AfterFunc(limits.part, func() { report(fmt.Errorf("not finished after %v", limits.part)) })
		if err := attempt.Run(func() { part.run(p); p.meet() }); err != nil {
			report(err)
		}
		late.Stop()
	}
}
