package speculative_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A lazyPair is a target and a smaller model that sleep instead of computing. A plain pass takes a second.
type lazyPair struct {
	t       *testing.T
	decoder *speculative.Decoder
	// row is what each further row adds to the target's pass, and once what the draft's next pass takes besides.
	row, once float64
	wrong     bool
	// drafted counts the tokens that the draft has run in the latest batch.
	drafted int
}

func withLazyPair(t *testing.T, name string, test func(*testing.T, *lazyPair)) {
	t.Run(name, func(t *testing.T) {
		simclock.Test(t, func(t *testing.T) {
			p := &lazyPair{t: t, row: 0.05}
			small := &hookedTarget{Target: spectest.Target{Vocabulary: 2, MaxContext: 1 << 15}}
			small.after = func(steps []speculative.Step, results []speculative.Result) {
				tokens := 0
				for i, step := range steps {
					if tokens += len(step.Tokens); step.Outputs > 0 && p.wrong {
						results[i].Logits.(speculative.HostRows).Values[1] = 1000
					}
				}
				sleepSeconds(p.once + 0.04 + 0.01*float64(tokens))
				p.drafted, p.once = p.drafted+tokens, 0
			}
			model, err := draft.NewModel(forgetful{small}, draft.ModelOptions{OnDevice: true})
			require.NoError(t, err)
			target := &hookedTarget{Target: spectest.Target{Vocabulary: 2, MaxContext: 1 << 15}, after: func(steps []speculative.Step, _ []speculative.Result) {
				rows := 0
				for _, step := range steps {
					rows += step.Outputs
				}
				sleepSeconds(1 + p.row*float64(rows-1))
			}}
			p.decoder = newDecoder(t, forgetful{target}, speculative.Options{Draft: model, PrefillChunk: 1 << 15})
			test(t, p)
		})
	})
}

// A forgetful target reuses no prefix.
type forgetful struct{ speculative.Target }

func (f forgetful) Info() speculative.TargetInfo {
	info := f.Target.Info()
	info.PrefixReuse = false
	return info
}

// decode runs a batch with prompts of these lengths, and returns the statistics of each.
func (p *lazyPair) decode(tokens int, prompts ...int) (stats []speculative.Stats) {
	var batch []*speculative.Generation
	p.drafted = 0
	for _, length := range prompts {
		batch = append(batch, start(p.t, p.decoder, speculative.Request{
			Prompt: make([]int, length), MaxTokens: tokens, Sampling: speculative.Sampling{Bias: map[int]float32{0: 100}},
		}))
	}
	for slices.ContainsFunc(batch, func(g *speculative.Generation) bool { return !g.Done() }) {
		p.decoder.Round(context.Background(), batch...)
	}
	for _, g := range batch {
		require.NoError(p.t, g.Err())
		stats = append(stats, g.Stats())
	}
	return stats
}

func TestAPromptIsNoCostOfAStep(t *testing.T) {
	rounds := map[int][]int{}
	for _, prompt := range []int{1, 800} {
		withLazyPair(t, fmt.Sprint(prompt, " tokens"), func(_ *testing.T, p *lazyPair) {
			p.decode(256, 1)
			// These have one round that is timed, so no other shows the prompt's time to be an outlier.
			for range 12 {
				stats := p.decode(20, prompt)[0]
				rounds[prompt] = append(rounds[prompt], stats.Rounds, stats.Accepted)
			}
		})
	}
	assert.Equal(t, rounds[1], rounds[800])
	withLazyPair(t, "after a cold start", func(t *testing.T, p *lazyPair) {
		p.once = 5
		p.decode(32, 10)
		assert.Greater(t, p.decode(128, 2000)[0].Accepted, 100)
	})
}

func TestAPromptRunsOnlyWhereItPays(t *testing.T) {
	withLazyPair(t, "a short answer", func(t *testing.T, p *lazyPair) {
		p.decode(128, 2000)
		p.decode(12, 2000)
		assert.Zero(t, p.drafted)
	})
	withLazyPair(t, "a huge prompt, once the answer is long", func(t *testing.T, p *lazyPair) {
		p.decode(128, 2000)
		stats := p.decode(1500, 30000)[0]
		assert.Greater(t, stats.Rounds-stats.DraftRounds, 256)
		assert.Greater(t, stats.Accepted, 900)
	})
	withLazyPair(t, "a huge prompt beside a short one", func(t *testing.T, p *lazyPair) {
		p.decode(128, 2000)
		stats := p.decode(200, 20000, 20)
		assert.Zero(t, stats[0].Drafted)
		assert.Greater(t, stats[1].Accepted, 150)
	})
	withLazyPair(t, "a busy batch", func(t *testing.T, p *lazyPair) {
		batch := slices.Repeat([]int{1000}, 8)
		p.row = 1
		p.decode(64, batch...)
		for range 3 {
			p.decode(64, batch...)
			assert.Zero(t, p.drafted)
		}
	})
	withLazyPair(t, "a useless draft that turns good", func(t *testing.T, p *lazyPair) {
		const requests, tokens = 16, 128
		p.wrong = true
		p.decode(tokens, 1000)
		seconds := 0.0
		for range requests {
			seconds += p.decode(tokens, 1000)[0].DecodeTime.Seconds()
		}
		assert.Less(t, seconds/(requests*(tokens-1)), 1.03, "running each prompt would take 1.08")
		p.wrong = false
		for range 8 {
			p.decode(tokens, 1000)
		}
		assert.Greater(t, p.decode(tokens, 1000)[0].Accepted, 100)
	})
}
