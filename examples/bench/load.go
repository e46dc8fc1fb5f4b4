package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/eaglet/eaglet/examples/internal/measure"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A loadSample is one contender's run of all the requests at once. Speeds are in tokens a second.
type loadSample struct{ total, decoding, accLen float64 }

// benchLoad sends the first prompts all at once, starting over if there are too few.
func benchLoad(ctx context.Context, e engines, peers []*llamaServer) error {
	all := allPrompts()
	var prompts []*prompt
	for i := range *concurrent {
		prompts = append(prompts, &prompt{text: all[i%len(all)].text})
	}
	names, samples := []string{"plain", "speculative"}, make([][]loadSample, ours+len(peers))
	var gains []float64
	for repeat := range *repeats {
		fmt.Fprintf(os.Stderr, "\rrun %d of %d", repeat+1, *repeats)
		own, err := e.answerAll(ctx, prompts)
		if err != nil {
			return err
		}
		samples[plain], samples[drafted] = append(samples[plain], own[plain]), append(samples[drafted], own[drafted])
		gains = append(gains, own[drafted].decoding/own[plain].decoding)
		for i, peer := range peers {
			sample, err := peer.answerAll(ctx, prompts)
			if err != nil {
				return fmt.Errorf("%s: %w", peer.name, err)
			}
			samples[ours+i] = append(samples[ours+i], sample)
		}
	}
	fmt.Fprintln(os.Stderr)
	text := "decoder\ttokens/s, prompts' time included\tdecoding tokens/s\tAccLen\n"
	for _, peer := range peers {
		names = append(names, peer.name)
	}
	for i, name := range names {
		median := func(figure func(loadSample) float64) float64 {
			var values []float64
			for _, sample := range samples[i] {
				values = append(values, figure(sample))
			}
			return measure.Median(values)
		}
		text += fmt.Sprintf("%s\t%.2f\t%.2f\t%.2f\n", name, median(func(s loadSample) float64 { return s.total }),
			median(func(s loadSample) float64 { return s.decoding }), median(func(s loadSample) float64 { return s.accLen }))
	}
	fmt.Printf("%d requests at once on %s, up to %d tokens each, median of %d\n\n", *concurrent, e[plain].Info().Backend, *maxTokens, *repeats)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintf(table, "%s\nspeculative decoding is %.3f times plain (from %.3f to %.3f)\n", text, measure.Median(gains), slices.Min(gains), slices.Max(gains))
	return errors.Join(err, table.Flush())
}

// answerAll runs both engines at once. They take turns on their backend, and each times its own rounds.
func (e engines) answerAll(ctx context.Context, prompts []*prompt) (samples [ours]loadSample, err error) {
	group, ctx := errgroup.WithContext(ctx)
	var answers [ours][]answer
	var before [ours]engine.Metrics
	for n := range e {
		answers[n], before[n] = make([]answer, len(prompts)), e[n].Metrics()
		for i, p := range prompts {
			group.Go(func() (err error) {
				answers[n][i], err = ask(ctx, e[n], []chat.Message{{Role: "user", Content: p.text}}, "")
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return samples, err
	}
	for n := range e {
		var stats speculative.Stats
		for i, a := range answers[n] {
			if !slices.Equal(a.tokens, answers[plain][i].tokens) {
				return samples, errors.New("the draft changed an answer")
			}
			prompts[i].tokens = a.Prompt
			stats.Add(a.Stats)
		}
		m := e[n].Metrics()
		prefill, decode := m.PromptTime-before[n].PromptTime, m.DecodeTime-before[n].DecodeTime
		samples[n] = newLoadSample(stats, len(prompts), prefill+decode, decode)
	}
	return samples, nil
}

func newLoadSample(all speculative.Stats, requests int, total, decoding time.Duration) loadSample {
	later := float64(all.Rounds + all.Accepted)
	return loadSample{(later + float64(requests)) / total.Seconds(), later / decoding.Seconds(), all.AccLen()}
}

// answerAll counts as decoding the time after the longest prompt's.
func (s *llamaServer) answerAll(ctx context.Context, prompts []*prompt) (loadSample, error) {
	group, ctx := errgroup.WithContext(ctx)
	each, start := make([]speculative.Stats, len(prompts)), time.Now()
	for i, p := range prompts {
		group.Go(func() (err error) {
			each[i], err = s.answer(ctx, p)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return loadSample{}, err
	}
	total, prefill := time.Since(start), time.Duration(0)
	var all speculative.Stats
	for _, stats := range each {
		prefill = max(prefill, stats.Prefill)
		all.Add(stats)
	}
	return newLoadSample(all, len(prompts), total, total-prefill), nil
}

type answer struct {
	engine.Summary
	text       string
	tokens     []int
	firstToken time.Duration
}

func ask(ctx context.Context, e *engine.Engine, messages []chat.Message, cacheKey string) (a answer, err error) {
	start := time.Now()
	for delta, err := range e.Chat(ctx, messages, engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: *maxTokens, IgnoreEnd: *ignoreEnd, CacheKey: cacheKey}) {
		if err != nil {
			return a, err
		}
		if a.text += delta.Text; a.tokens == nil {
			a.firstToken = time.Since(start)
		}
		for _, token := range delta.Tokens {
			a.tokens = append(a.tokens, token.ID)
		}
		if delta.Summary != nil {
			a.Summary = *delta.Summary
		}
	}
	return a, nil
}
