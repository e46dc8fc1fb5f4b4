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
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// compareLogits holds each token's logits on the card to those on the CPU.
func (r *report) compareLogits(ctx context.Context, dir string, prompt []int) error {
	var got, want [][]float32
	card := &router{ctx: ctx}
	err := r.card.use(func(b backend.Backend) (err error) {
		card.Backend = b
		got, err = promptLogits(ctx, card, dir, prompt)
		return err
	})
	if err != nil {
		return err
	}
	b, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	host := &router{Backend: b, ctx: ctx, leader: card}
	want, err = promptLogits(ctx, host, dir, prompt)
	if err = errors.Join(err, b.Close()); err != nil {
		return err
	}

	// Up to eight roundings to BF16 lie in series in a layer, and one in the head. Their errors add as squares.
	const bf16Roundoff = 0x1p-8
	tolerance, worst := bf16Roundoff*math.Sqrt(float64(8*r.checked.Layers+1)), 0.0
	for i := range want {
		worst = max(worst, relativeError(got[i], want[i]))
	}
	routed := len(prompt) * len(host.ids)
	r.printf("logits against the CPU's: the worst of %d tokens is off by %.4f, and BF16 allows %.4f; %d of %d choices of experts differed\n",
		len(prompt), worst, tolerance, host.differed, routed)
	if !(worst <= tolerance) {
		return errors.New("the logits are not the CPU's")
	}
	// A choice turns if the gap between two of the experts' logits is under their error. Gaps there are about 1/Chosen.
	if float64(host.differed) > tolerance*float64(r.checked.Chosen*routed) {
		return errors.New("the choices of experts are not the CPU's")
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

func promptLogits(ctx context.Context, b *router, dir string, prompt []int) (rows [][]float32, err error) {
	model, err := target.Open(ctx, dir, target.Options{Backend: b})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	sequence, _, err := model.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return nil, err
	}
	step := speculative.Step{Sequence: sequence, Tokens: prompt, Parents: speculative.Chain(speculative.Root, len(prompt)), Outputs: len(prompt)}
	result := model.Forward(ctx, []speculative.Step{step})[0]
	err = cmp.Or(b.err, result.Err)
	for i := 0; i < len(prompt) && err == nil; i++ {
		rows = append(rows, make([]float32, model.Info().Vocabulary))
		err = result.Logits.Read(ctx, i, rows[i])
	}
	return rows, errors.Join(err, sequence.Close())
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
