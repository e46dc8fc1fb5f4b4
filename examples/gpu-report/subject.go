package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// leastLayers have a dense one, and three for a head to tap.
const leastLayers = 4

// A subject is a model whose rounds are timed on the first of so many ranks.
type subject struct {
	madeup.Sizes
	experts quant.Format
	ranks   int
	drafter drafter
}

// layersIn guesses how many fit in so many bytes, of which all but the routed experts take about a fifth.
func (s subject) layersIn(free int64) int {
	valueBytes := map[quant.Format]float64{quant.BF16: 2, quant.Int4: 0.5 + 2.0/32}[s.experts]
	return min(s.Layers, int(0.8*float64(free)*float64(s.ranks)/(valueBytes*float64(s.Experts*3*s.ExpertWidth*s.Hidden))))
}

// A cost is what some launches take in a round.
type cost struct{ launches, seconds float64 }

// A timing is of a steady round.
type timing struct {
	seconds, echoes float64
	kernels         map[string]cost
}

// timings has one for each of the two contexts.
type timings [2]timing

// timeMostLayers starts from so many layers, and takes fewer until they fit. It returns 0 for them if too few do.
func (r *report) timeMostLayers(ctx context.Context, s subject, layers int) (int, timings, error) {
	for ; layers > leastLayers || layers == s.Layers; layers -= layers/5 + 1 {
		if t, err := r.timeLayers(ctx, s, layers); !errors.As(err, new(*backend.MemoryError)) {
			return layers, t, err
		}
	}
	return 0, timings{}, nil
}

func (r *report) timeLayers(ctx context.Context, s subject, layers int) (t timings, err error) {
	s.Sizes = s.WithLayers(layers)
	err = r.useRank(ctx, s.ranks, func(b backend.Backend, card *stocked) error {
		return s.withDecoder(ctx, b, func(decoder *speculative.Decoder) (err error) {
			for i := 0; i < len(t) && err == nil; i++ {
				t[i], err = r.timeRounds(ctx, decoder, card, s.prompt(r.roundContexts[i]))
			}
			return err
		})
	})
	return t, err
}

// prompt has the tokens of the first rank's embeddings. Greedy picks stay among them, as the others' logits are echoes.
func (s subject) prompt(length int) []int {
	tokens, random := make([]int, length), rand.New(rand.NewPCG(1, 2))
	for i := range tokens {
		tokens[i] = random.IntN(s.Vocabulary / s.ranks)
	}
	return tokens
}

func (s subject) withDecoder(ctx context.Context, b backend.Backend, work func(*speculative.Decoder) error) error {
	return madeup.WithBlank(s.Sizes, s.experts, func(dir string) (err error) {
		model, err := target.Open(ctx, dir, target.Options{Backend: b})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, model.Close()) }()
		return s.drafter.withDecoder(ctx, drafting{b, model, s.Sizes, dir}, 2048, work)
	})
}

func (r *report) timeRounds(ctx context.Context, decoder *speculative.Decoder, card *stocked, prompt []int) (t timing, err error) {
	const warmUps = 5
	g, err := decoder.Start(ctx, speculative.Request{Prompt: prompt})
	if err != nil {
		return t, err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	round := func() error {
		decoder.Round(ctx, g)
		return g.Err()
	}
	for len(g.Tokens()) == 0 {
		if err := round(); err != nil {
			return t, err
		}
	}
	seconds, err := r.median(warmUps, round)
	if err == nil {
		t, err = card.profile(round)
	}
	t.seconds = seconds
	return t, err
}

// beyond goes on from another timing through this one, by so many times the way between them.
func (t timing) beyond(other timing, times float64) timing {
	line := func(own, others float64) float64 { return own + times*(own-others) }
	far := timing{line(t.seconds, other.seconds), line(t.echoes, other.echoes), map[string]cost{}}
	for name, c := range t.kernels {
		far.kernels[name] = cost{line(c.launches, other.kernels[name].launches), line(c.seconds, other.kernels[name].seconds)}
	}
	return far
}

func (r *report) printKernels(t timings) {
	r.printf("Each kernel by itself between two events, which add to its time:\n")
	r.printf("kernel\tlaunches at %d\tms\tµs each\tlaunches at %d\tms\tµs each\n", r.roundContexts[0], r.roundContexts[1])
	row := func(name string, costs [2]cost) {
		r.printf("%s", name)
		for _, c := range costs {
			r.printf("\t%.0f\t%.3f\t%.1f", c.launches, 1e3*c.seconds, 1e6*c.seconds/max(c.launches, 1))
		}
		r.printf("\n")
	}
	all := maps.Clone(t[0].kernels)
	maps.Copy(all, t[1].kernels)
	var totals [2]cost
	for _, name := range slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Compare(all[b].seconds, all[a].seconds) }) {
		costs := [2]cost{t[0].kernels[name], t[1].kernels[name]}
		for i, c := range costs {
			totals[i] = cost{totals[i].launches + c.launches, totals[i].seconds + c.seconds}
		}
		row(name, costs)
	}
	row("all", totals)
}
