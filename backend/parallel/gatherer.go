package parallel

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend/internal/stage"
)

// joinGatherers lets GPU graphs include all-gathers, if every rank's collective supports that.
func (c *coordinator) joinGatherers(ctx context.Context, devices []device) error {
	if slices.ContainsFunc(devices, func(d device) bool { return !d.Gathers }) {
		return nil
	}
	_, err := c.run(ctx, c.toAll(program{Code: []int{int(opJoin)}}))
	return err
}

// settle is called after a request. If any rank has graphs to build, it sends one more request in which the ranks do
// only that.
func (c *coordinator) settle(ctx context.Context, replies []*reply) error {
	if !slices.ContainsFunc(replies, func(r *reply) bool { return r != nil && r.WantsIdle }) {
		return nil
	}
	r := c.toAll(program{Code: []int{int(opSettle)}})
	asked, err := c.dispatch(r)
	if err == nil {
		_, err = c.collect(ctx, r, asked)
	}
	return err
}

// A gatherer is a rank's collective once it has joined its stage.
type gatherer struct {
	stage.Gatherer
	// ctx is the context of the running program. It is kept here because the backend receives messages in calls that
	// take no context.
	ctx context.Context
}

func (w *worker) join(ctx context.Context) {
	g := &gatherer{w.Collective.(stage.Gatherer), ctx}
	g.Join(stage.Peers{
		First: w.first, Ranks: w.ranks, Index: w.index,
		Send:    func(to int, message []byte) error { return w.Send(to, append(message, kindVote)) },
		Receive: func(from int) ([]byte, error) { return w.receive(g.ctx, from, kindVote) },
	})
	w.gatherer = g
}

// begin comes before a program. The gatherer may be nil.
func (g *gatherer) begin(ctx context.Context) {
	if g != nil {
		g.ctx = ctx
	}
}

// settle comes after a program's last Sync.
func (w *worker) settle(idle bool) (err error) {
	if w.gatherer != nil {
		w.reply.WantsIdle, err = w.gatherer.Settle(idle)
	}
	return err
}
