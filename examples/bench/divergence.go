package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/examples/internal/cli"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/target"
)

// A divergence sums over the tokens of the reference's answers.
type divergence struct {
	nats           float64
	tokens, agreed int
}

// compareWith prints how far the model's distributions are from those of a
// reference, on answers that the reference samples at temperature 1.
func compareWith(ctx context.Context, name string) (err error) {
	o := model.Options
	reference, dir, err := cli.OpenTarget(ctx, name, engine.Options{Backend: o.Backend, Hub: o.Hub, CacheType: quant.F32})
	if err != nil {
		return fmt.Errorf("reference %s: %w", name, err)
	}
	defer func() { err = errors.Join(err, reference.Close()) }()
	other, _, err := cli.OpenTarget(ctx, model.Name, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, other.Close()) }()
	if want, got := reference.Info().Vocabulary, other.Info().Vocabulary; want != got {
		return fmt.Errorf("the reference has %d tokens, and the model %d", want, got)
	}
	author, err := cli.OpenEngine(ctx, dir, engine.Options{Backend: o.Backend})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, author.Close()) }()

	var d divergence
	for _, set := range dataSets {
		for _, p := range set.prompts {
			if err := d.add(ctx, author, p, reference, other); err != nil {
				return err
			}
		}
	}
	fmt.Printf("over %d tokens, the KL divergence from %s is %.5f nats a token, and the likeliest token is the same for %.1f%%\n",
		d.tokens, name, d.nats/float64(d.tokens), 100*float64(d.agreed)/float64(d.tokens))
	return nil
}

func (d *divergence) add(ctx context.Context, author *engine.Engine, p *prompt, reference, other *target.Model) error {
	var answer []int
	request := engine.Request{Sampling: &speculative.Sampling{Temperature: 1, Seed: 1}, MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd}
	for delta, err := range author.Chat(ctx, []chat.Message{{Role: "user", Content: p.text}}, request) {
		if err != nil {
			return err
		}
		for _, token := range delta.Tokens {
			answer = append(answer, token.ID)
		}
		if delta.Summary != nil {
			p.tokens = delta.Summary.Prompt
		}
	}
	text := slices.Concat(p.tokens, answer[:len(answer)-1])
	want, err := score(ctx, reference, text, len(answer))
	if err != nil {
		return err
	}
	got, err := score(ctx, other, text, len(answer))
	for i := range got {
		for token, logprob := range want[i] {
			d.nats += math.Exp(logprob) * (logprob - got[i][token])
		}
		if d.tokens++; want[i][slices.Index(got[i], slices.Max(got[i]))] == slices.Max(want[i]) {
			d.agreed++
		}
	}
	return err
}

// score returns the logprobs of every token after each of the text's last positions.
func score(ctx context.Context, m *target.Model, text []int, last int) (logprobs [][]float64, err error) {
	sequence, _, err := m.Open(ctx, speculative.SequenceOptions{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, sequence.Close()) }()
	result := m.Forward(ctx, []speculative.Step{{Sequence: sequence, Tokens: text, Parents: speculative.Chain(speculative.Root, len(text)), Outputs: last}})[0]
	if result.Err != nil {
		return nil, result.Err
	}
	logits := make([]float32, m.Info().Vocabulary)
	for row := range last {
		if err := result.Logits.Read(ctx, row, logits); err != nil {
			return nil, err
		}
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
