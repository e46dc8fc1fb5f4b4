package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

var (
	nats      = column{"kl_nats_per_token", "nats a token", 6, false}
	agreement = column{"same_likeliest_percent", "same likeliest token, %", 1, false}
)

// A divergence sums over the tokens of the reference's answers.
type divergence struct {
	nats           float64
	tokens, agreed int
}

func benchDivergence(ctx context.Context) ([]*table, error) {
	o := model.Options
	t := &table{Name: "divergence", Title: "KL divergence from " + *referenceName}
	return diverge(ctx, t, *referenceName, engine.Options{Backend: o.Backend, Hub: o.Hub, CacheType: quant.F32})
}

// benchArithmetic keeps the weights' packing and the cache's type, so that only the arithmetic differs.
func benchArithmetic(ctx context.Context) ([]*table, error) {
	o := model.Options
	o.Arithmetic = backend.ArithmeticF32
	return diverge(ctx, &table{Name: "arithmetic_divergence", Title: "KL divergence from -arithmetic f32"}, model.Name, o)
}

// diverge measures how far the model's distributions, and llama.cpp's, are from those
// of a reference, on answers that the reference's checkpoint samples at temperature 1.
func diverge(ctx context.Context, t *table, name string, asReference engine.Options) (tables []*table, err error) {
	o := model.Options
	reference, dir, err := cli.OpenTarget(ctx, name, asReference)
	if err != nil {
		return nil, fault.In(err, "the reference %s", name)
	}
	defer func() { err = errors.Join(err, reference.Close()) }()
	other, _, err := cli.OpenTarget(ctx, model.Name, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, other.Close()) }()
	if want, got := reference.Info().Vocabulary, other.Info().Vocabulary; want != got {
		return nil, fmt.Errorf("the reference has %d tokens, and the model %d", want, got)
	}
	author, err := cli.OpenEngine(ctx, dir, engine.Options{Backend: o.Backend, Arithmetic: "f32"})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, author.Close()) }()

	if err := encodePrompts(author); err != nil {
		return nil, err
	}
	peers, stop, err := startPeers(ctx, plainOnly, 1, dataSets)
	if err != nil {
		return nil, err
	}
	defer stop()

	t.columns = []column{nats, agreement, outputLength}
	t.addRow(allSets, "eaglet")
	for _, peer := range peers {
		t.addRow(allSets, peer.name)
	}
	sums, prompts := make([]divergence, len(t.Rows)), allPrompts()
	for i, p := range prompts {
		progress("divergence: prompt %d of %d", i+1, len(prompts))
		if err := addAnswer(ctx, sums, p, author, reference, other, peers); err != nil {
			return nil, fault.In(err, "%s", p.place)
		}
	}
	for i, d := range sums {
		t.Rows[i].add(nats, d.nats/float64(d.tokens))
		t.Rows[i].add(agreement, 100*float64(d.agreed)/float64(d.tokens))
		t.Rows[i].add(outputLength, float64(d.tokens))
	}
	return []*table{t}, nil
}

// addAnswer adds to the sums of the other model, and then of each peer.
func addAnswer(ctx context.Context, sums []divergence, p *prompt, author *engine.Engine, reference, other *target.Model, peers []*peerServer) error {
	request := newRequest(0, "")
	request.Sampling.Temperature = 1
	a, err := collect(author.GenerateTokens(ctx, p.tokens, request), nil)
	if err != nil {
		return err
	}
	text := slices.Concat(p.tokens, a.tokens[:len(a.tokens)-1])
	want, err := score(ctx, reference, text, len(a.tokens))
	if err != nil {
		return err
	}
	got, err := score(ctx, other, text, len(a.tokens))
	if err != nil {
		return err
	}
	for i := range want {
		sums[0].add(want[i], got[i])
		for n, peer := range peers {
			theirs, err := peer.logprobs(ctx, text[:len(p.tokens)+i], len(want[i]))
			if err != nil {
				return err
			}
			sums[1+n].add(want[i], theirs)
		}
	}
	return nil
}

func (d *divergence) add(want, got []float64) {
	for token, logprob := range want {
		d.nats += math.Exp(logprob) * (logprob - got[token])
	}
	if d.tokens++; want[slices.Index(got, slices.Max(got))] == slices.Max(want) {
		d.agreed++
	}
}

// score returns the logprobs of every token after each of the text's last positions.
func score(ctx context.Context, m *target.Model, text []int, last int) (logprobs [][]float64, err error) {
	rows, err := cli.Logits(ctx, m, text, last)
	if err != nil {
		return nil, err
	}
	for _, logits := range rows {
		largest, sum := float64(slices.Max(logits)), 0.0
		for _, logit := range logits {
			sum += math.Exp(float64(logit) - largest)
		}
		if math.IsNaN(sum) {
			return nil, speculative.ErrNotFinite
		}
		shifted, total := make([]float64, len(logits)), largest+math.Log(sum)
		for token, logit := range logits {
			shifted[token] = float64(logit) - total
		}
		logprobs = append(logprobs, shifted)
	}
	return logprobs, nil
}
