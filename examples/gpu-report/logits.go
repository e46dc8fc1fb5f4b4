package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/speculative/target"
)

var processor = card{open: func(backend.GPUOptions) (backend.Backend, error) { return cpu.New(cpu.Options{}) }}

// compareLogits holds each token's logits to those of a reference, and whose says what that is.
func (r *report) compareLogits(ctx context.Context, dir string, prompt []int, tested, reference rig, whose string) error {
	leader := &router{ctx: ctx}
	got, err := promptLogits(ctx, tested, leader, dir, prompt)
	if err != nil {
		return err
	}
	follower := &router{ctx: ctx, leader: leader}
	want, err := promptLogits(ctx, reference, follower, dir, prompt)
	if err != nil {
		return err
	}

	// Up to eight roundings to BF16 lie in series in a layer, and one in the head. Their errors add as squares.
	const bf16Roundoff = 0x1p-8
	tolerance, worst := bf16Roundoff*math.Sqrt(float64(8*r.checked.Layers+1)), 0.0
	for i := range want {
		worst = max(worst, relativeError(got[i], want[i]))
	}
	routed := len(prompt) * len(follower.ids)
	r.printf("logits against %s: the worst of %d tokens is off by %.4f, and BF16 allows %.4f; %d of %d choices of experts differed\n",
		whose, len(prompt), worst, tolerance, follower.differed, routed)
	if !(worst <= tolerance) {
		return errors.New("the logits are not " + whose)
	}
	// A choice turns if the gap between two of the experts' logits is under their error. Gaps there are about 1/Chosen.
	if float64(follower.differed) > tolerance*float64(r.checked.Chosen*routed) {
		return errors.New("the choices of experts are not " + whose)
	}
	return nil
}

// relativeError compares root mean squares.
func relativeError(got, want []float32) float64 {
	var signal, noise float64
	for i, value := range want {
		signal, noise = signal+float64(value*value), noise+float64((got[i]-value)*(got[i]-value))
	}
	return math.Sqrt(noise / signal)
}

func promptLogits(ctx context.Context, use rig, watch *router, dir string, prompt []int) (rows [][]float32, err error) {
	err = use(watch, func(b backend.Backend) error {
		model, err := target.Open(ctx, dir, target.Options{Backend: b})
		if err != nil {
			return err
		}
		rows, err = cli.Logits(ctx, model, prompt, len(prompt))
		return errors.Join(err, model.Close())
	})
	return rows, cmp.Or(watch.err, err)
}

// A router records a backend's choices of experts and, where they differ from a leader's, takes
// those. Near a tie any rounding may choose another expert, after which no tolerance would hold.
type router struct {
	backend.Backend
	ctx          context.Context
	leader       *router
	ids, weights [][]float32 // for each layer
	differed     int
	err          error
}

// over wraps a backend in the router, unless that is nil.
func (r *router) over(b backend.Backend) backend.Backend {
	if r == nil {
		return b
	}
	r.Backend = b
	return r
}

func (r *router) Route(dst backend.Choices, logits backend.Tensor, bias backend.Weight, routing backend.Routing) {
	r.Backend.Route(dst, logits, bias, routing)
	layer, n := len(r.ids), routing.Chosen
	ids, weights := make([]float32, logits.Rows*n), make([]float32, logits.Rows*n)
	if err := cmp.Or(r.Read(r.ctx, dst.Experts, ids), r.Read(r.ctx, dst.Weights, weights)); err != nil {
		r.err = cmp.Or(r.err, fmt.Errorf("routing: %w", err))
	}
	r.ids, r.weights = append(r.ids, ids), append(r.weights, weights)
	for i := 0; r.leader != nil && i < logits.Rows; i++ {
		if led := r.leader.ids[layer][i*n:][:n]; !slices.Equal(ids[i*n:][:n], led) {
			r.differed++
			r.Write(dst.Experts.Slice(i, i+1), led)
			r.Write(dst.Weights.Slice(i, i+1), r.leader.weights[layer][i*n:][:n])
		}
	}
}
