package gpu_test

import (
	"context"
	"errors"
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/engine"
)

var soakLength = flag.Int("soak", 1, "how many times longer the random tests run; above 1, they also take more models")

// A stepwise card has no fused operation, and cannot look up its own picks. So no pass on it is a routine.
type stepwise struct{ fullBackend }

func (stepwise) Ops() []op.Op { return []op.Op{op.Scale{}, op.Attention{}} }

// everyOtherToken is a mask that allows only even tokens in every second place.
type everyOtherToken struct{ length int }

func (m *everyOtherToken) Apply(bias []float32) error {
	for token := 1; token < len(bias) && m.length%2 == 1; token += 2 {
		bias[token] = float32(math.Inf(-1))
	}
	return nil
}

func (m *everyOtherToken) Accept(token int) bool {
	if m.length%2 == 1 && token%2 == 1 {
		return false
	}
	m.length++
	return true
}

func (m *everyOtherToken) Rewind(count int) { m.length -= count }

// A job is a request of any kind. Its reader leaves after so many tokens.
type job struct {
	engine.Request
	prompt []int
	masked bool
	leaves int
}

// randomJobs often share the start of their prompts. Most are so hot that a random head is often right.
func randomJobs(random *rand.Rand, count, vocabulary int) (jobs []job) {
	tokens := func(count int) (ids []int) {
		for range count {
			ids = append(ids, random.IntN(vocabulary))
		}
		return ids
	}
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	common := tokens(backend.PageSize + 3)
	for range count {
		j := job{prompt: tokens(1 + random.IntN(12)), masked: oneIn(8), leaves: math.MaxInt}
		j.Sampling = &speculative.Sampling{Temperature: 6, Seed: random.Uint64()}
		j.MaxTokens, j.IgnoreEnd, j.Logprobs, j.NoDraft = 1+random.IntN(40), oneIn(2), !oneIn(4), oneIn(8)
		if oneIn(2) {
			j.prompt = slices.Concat(common, j.prompt)
		} else {
			j.PromptLogprobs = oneIn(3)
		}
		switch random.IntN(8) {
		case 0:
			j.Sampling.Temperature = 0
		case 1:
			j.Sampling.TopK, j.Sampling.TopP = 40, 0.9
		case 2:
			j.Sampling.FrequencyPenalty = 0.5
		case 3:
			j.leaves = 1 + random.IntN(j.MaxTokens)
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// run returns the prompt's scores, if it asks for them, and then the output.
func (j job) run(ctx context.Context, e *engine.Engine) (tokens []speculative.Token, err error) {
	if j.masked {
		j.Mask = new(everyOtherToken)
	}
	for delta, err := range e.GenerateTokens(ctx, j.prompt, j.Request) {
		if err != nil {
			return nil, err
		}
		for _, token := range slices.Concat(delta.PromptLogprobs, delta.Tokens) {
			if tokens = append(tokens, speculative.Token{ID: token.ID, Logprob: token.Logprob}); len(tokens) == j.leaves {
				return tokens, nil
			}
		}
	}
	return tokens, nil
}

// newEngine has a short context, many end tokens, and a cache that is soon full.
func (m wideModel) newEngine(t *testing.T, b backend.Backend, config engine.Config, drafts bool) *engine.Engine {
	t.Helper()
	model := m.open(t, b)
	config.CacheTokens, config.Decoder.MaxContext = 6*backend.PageSize, 2*backend.PageSize
	for token := 0; token < model.Info().Vocabulary; token += 24 {
		config.Defaults.EndTokens = append(config.Defaults.EndTokens, token)
	}
	if drafts {
		head := m.drafting(t, b, model).Draft.(*draft.Eagle)
		config.Decoder.Draft = head
		require.NoError(t, errors.Join(model.LimitCache(config.CacheTokens, config.CacheTokens), head.LimitCache(config.CacheTokens, config.CacheTokens)))
	}
	e, err := engine.New(model, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

// eachSoak gives a test some cards, and as many that launch each basic operation by itself. All ranks but the first act as in other processes.
func eachSoak(t *testing.T, test func(t *testing.T, m wideModel, b, plain backend.Backend)) {
	t.Parallel()
	tinyKimi := func(*testing.T) wideModel {
		return wideModel{dir: fixture.Path("kimi-int4"), head: fixture.Path("kimi-eagle31")}
	}
	for _, c := range []struct {
		name   string
		layout parallel.Layout
		model  func(*testing.T) wideModel
		long   bool
	}{
		{"Kimi", parallel.Layout{}, tinyKimi, false},
		{"Mistral by tensor", byTensor, alternatingMistral, false},
		{"Kimi-Linear by stage", byStage, wideKimiLinear, false},
		{"Mistral", parallel.Layout{}, alternatingMistral, true},
		{"Kimi-Linear", parallel.Layout{}, wideKimiLinear, true},
		{"Kimi by tensor", byTensor, wideKimi, true},
		{"Kimi-Linear by expert", byExpert, wideKimiLinear, true},
		{"Mistral by both", parallel.Layout{Tensor: 2, Pipeline: 2}, alternatingMistral, true},
	} {
		if c.long && *soakLength == 1 {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			cards, plainCards := vendors[0].standInCards(t, c.layout.Ranks()), vendors[0].standInCards(t, c.layout.Ranks())
			if plainCards.options.NoGraphs = true; c.layout.Ranks() == 1 {
				test(t, c.model(t), cards.alone(t), stepwise{plainCards.alone(t).(fullBackend)})
				return
			}
			opts, ranks := parallel.Options{Layout: c.layout, PieceTokens: 2}, plainCards.ranks(t, throughHost)
			for i := range ranks {
				ranks[i].Backend = stepwise{ranks[i].Backend.(fullBackend)}
			}
			test(t, c.model(t), fixture.ServedGroup(t, opts, cards.ranks(t, overNCCL)...), fixture.Group(t, opts, ranks...))
		})
	}
}

// Requests join, sit out, pause and leave. One engine follows another on the same cards, with a fixed depth or one that adapts.
func TestABusyEngineChangesNoBit(t *testing.T) {
	eachSoak(t, func(t *testing.T, m wideModel, b, plain backend.Backend) {
		alone := m.newEngine(t, plain, engine.Config{}, false)
		for seed := range *soakLength {
			config := []engine.Config{
				{Decoder: speculative.Options{DraftTokens: 3, PrefillChunk: 19}},
				{},
				{Decoder: speculative.Options{DraftTokens: 5}, Limits: engine.Limits{MaxRunning: 4, MaxUnread: 1}},
			}[seed%3]
			busy, jobs := m.newEngine(t, b, config, true), randomJobs(rand.New(rand.NewPCG(uint64(seed), 1)), 10, alone.Info().Vocabulary)
			got := make([][]speculative.Token, len(jobs))
			var running sync.WaitGroup
			for i, j := range jobs {
				running.Go(func() {
					var err error
					got[i], err = j.run(t.Context(), busy)
					assert.NoError(t, err, "seed %d, job %d", seed, i)
				})
			}
			running.Wait()
			require.NoError(t, busy.Close())
			for i, j := range jobs {
				want, err := j.run(t.Context(), alone)
				require.NoError(t, err)
				require.Equal(t, want, got[i], "seed %d, job %d", seed, i)
			}
			if stats := busy.Metrics().Stats; seed == 0 {
				require.Positive(t, stats.Accepted)
				require.Less(t, stats.Accepted, stats.Drafted)
			}
		}
	})
}
