package speculative_test

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const recitedVocabulary = 256

// randomText has a few common tokens and many rare ones, so that short matches occur by chance.
func randomText(seed uint64, length int) (text []int) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.1, 2, recitedVocabulary-1)
	for range length {
		text = append(text, int(zipf.Uint64()))
	}
	return text
}

// edited replaces a token, inserts three and deletes four.
func edited(text []int) []int {
	a, b, c := len(text)/5, len(text)/2, 7*len(text)/8
	return slices.Concat(text[:a], []int{text[a] ^ 1}, text[a+1:b], []int{7, 8, 9}, text[b:c], text[c+4:])
}

// A recital is a session that writes a given text, and sleeps for the cost of its rows.
type recital struct {
	text   []int
	cost   func(rows int) float64
	length int
}

func (r *recital) Append(_ context.Context, tokens []int, outputs int) ([]float32, error) {
	sleepSeconds(r.cost(len(tokens)))
	r.length += len(tokens)
	logits := make([]float32, outputs*recitedVocabulary)
	for row := range outputs {
		logits[row*recitedVocabulary+r.text[(r.length-outputs+row+1)%len(r.text)]] = 100
	}
	return logits, nil
}
func (r *recital) Truncate(_ context.Context, length int) error { r.length = length; return nil }
func (r *recital) Close() error                                 { return nil }

func reciter(text []int, cost func(rows int) float64) speculative.Target {
	return speculative.SessionTarget{Vocabulary: recitedVocabulary, MaxContext: 1 << 20, BitExact: true, NewSession: func(context.Context) (speculative.Session, error) {
		return &recital{text: text, cost: cost}, nil
	}}
}

var silentDraft = speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })

// output runs a request to its end.
func output(t *testing.T, d *speculative.Decoder, request speculative.Request) *speculative.Generation {
	g := start(t, d, request)
	for _, err := range g.All(t.Context()) {
		require.NoError(t, err)
	}
	return g
}

// recite returns the statistics of a text's output after a prompt of so many of its tokens.
func recite(t *testing.T, d *speculative.Decoder, text []int, prompt int, request speculative.Request) speculative.Stats {
	request.Prompt, request.MaxTokens = text[:prompt], len(text)-prompt
	g := output(t, d, request)
	require.Equal(t, text[prompt:], ids(g))
	return g.Stats()
}

func speedOf(s speculative.Stats) float64 {
	return float64(s.Rounds+s.Accepted) / s.DecodeTime.Seconds()
}

// rowCosts are a pass's costs in plain steps. The first two follow measurements of SmolLM2-1.7B and of Granite on a processor.
var rowCosts = map[string]func(rows int) float64{
	"tiles of 12 rows": func(rows int) float64 {
		if rows <= 12 {
			return 1 + 0.03*float64(rows-1)
		}
		return max(0.11*float64(rows), 1.3+0.035*float64(rows))
	},
	"a mixture":   func(rows int) float64 { return min(0.5+0.5*float64(rows), 1.65+0.07*float64(rows)) },
	"cheap rows":  func(rows int) float64 { return 1 + 0.01*float64(rows-1) },
	"costly rows": func(rows int) float64 { return 0.1 + 0.9*float64(rows) },
}

// fastestCopying is the speed of rounds that know how long each stretch of right tokens is, and so never verify a wrong one.
func fastestCopying(stretches []int, cost func(rows int) float64) float64 {
	least, tokens, seconds := []float64{0}, 0, 0.0
	for n := 1; n <= slices.Max(stretches); n++ {
		least = append(least, cost(1)+least[n-1])
		for rows := 2; rows <= min(n, 64); rows++ {
			least[n] = min(least[n], cost(rows)+least[n-rows])
		}
	}
	for _, n := range stretches {
		tokens, seconds = tokens+n, seconds+least[n]
	}
	return float64(tokens) / seconds
}

func TestAPredictionGivesWhatRowsAllowAndAWrongOneCostsLittle(t *testing.T) {
	file := randomText(1, 1400)
	text := append([]int{0}, edited(file)...)
	for name, cost := range rowCosts {
		simclock.Test(t, func(t *testing.T) {
			speed := func(prediction []int) float64 {
				return speedOf(recite(t, newDecoder(t, reciter(text, cost), speculative.Options{}), text, 1, speculative.Request{Prediction: prediction}))
			}
			right, wrong, most := speed(file), speed(randomText(2, 1400)), fastestCopying([]int{280, 420, 1, 1, 526, 171}, cost)
			t.Logf("%s: %.2f times plain of at most %.2f, and %.3f with a wrong prediction", name, right, most, wrong)
			assert.Greater(t, right, 0.8*most, name)
			assert.Greater(t, wrong, 0.99, name)
		})
	}
}

func TestASmallerModelDoesNotSlowAPrediction(t *testing.T) {
	const prompt = 1400
	file, cost := randomText(1, 1400), rowCosts["tiles of 12 rows"]
	text := slices.Concat(randomText(3, prompt), []int{4, 5, 6}, edited(file))
	simclock.Test(t, func(t *testing.T) {
		speed := func(withModel bool, prediction []int) float64 {
			var opts speculative.Options
			if withModel {
				guesses := slices.Clone(text)
				for i := 0; i < len(guesses); i += 4 {
					guesses[i] ^= 1
				}
				model, err := draft.NewModel(reciter(guesses, func(rows int) float64 { return 0.04 + 0.012*float64(rows) }), draft.ModelOptions{OnDevice: true})
				require.NoError(t, err)
				opts.Draft = model
			}
			d := newDecoder(t, reciter(text, cost), opts)
			recite(t, d, text[:prompt+64], prompt, speculative.Request{}) // from which it learns what the draft's prompt costs
			return speedOf(recite(t, d, text, prompt, speculative.Request{Prediction: prediction}))
		}
		assert.Greater(t, speed(true, file), 0.97*speed(false, file))
		assert.Greater(t, speed(true, randomText(2, 1400)), 0.97*speed(true, nil))
	})
}

func TestAPredictionNeverChangesTheOutput(t *testing.T) {
	for _, sampling := range []speculative.Sampling{{}, {Temperature: 0.9, TopK: 20, PresencePenalty: 0.3, Seed: 5}} {
		request := speculative.Request{Prompt: []int{1, 2, 3}, MaxTokens: 150, Sampling: sampling, Logprobs: true}
		plain := run(t, &spectest.Target{}, speculative.Options{}, request)
		wrongDraft := spectest.Random{Vocabulary: (&spectest.Target{}).Info().Vocabulary, Branch: true}
		for _, opts := range []speculative.Options{{}, {Draft: wrongDraft}, drafting(wrongDraft, 5), drafting(wrongDraft, 64)} {
			simclock.Test(t, func(t *testing.T) {
				predicted := request
				predicted.Prediction = edited(ids(plain))
				target := &hookedTarget{after: func([]speculative.Step, []speculative.Result) { sleepSeconds(1) }}
				both := runBatch(t, target, opts, predicted, request)
				for _, g := range both {
					require.NoError(t, g.Err())
					require.Equal(t, ids(plain), ids(g))
					require.Equal(t, plain.Tokens()[149].Logprob, g.Tokens()[149].Logprob)
				}
				assert.Greater(t, both[0].Stats().Accepted, 100)
				assert.Less(t, both[1].Stats().Accepted, 50)
			})
		}
	}
}

func TestWrongPredictionsAreNotPutDownToTheDraft(t *testing.T) {
	var log bytes.Buffer
	text := randomText(1, 100)
	simclock.Test(t, func(t *testing.T) {
		d := newDecoder(t, reciter(text, rowCosts["cheap rows"]), speculative.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for seed := range uint64(12) {
			require.Positive(t, recite(t, d, text, 1, speculative.Request{Prediction: randomText(2+seed, 100)}).Drafted)
		}
	})
	assert.Empty(t, log.String())
}

func TestEarlierOutputsAreCopiedOnlyUnderTheirOwnKey(t *testing.T) {
	text := randomText(1, 300)
	simclock.Test(t, func(t *testing.T) {
		second := func(opts speculative.Options, request speculative.Request) speculative.Stats {
			d := newDecoder(t, reciter(text, rowCosts["cheap rows"]), opts)
			require.Zero(t, recite(t, d, text, 1, speculative.Request{CacheKey: "a"}).Drafted)
			return recite(t, d, text, 20, request)
		}
		keeps, same := speculative.Options{Draft: silentDraft, OutputHistory: 1000}, speculative.Request{CacheKey: "a"}
		assert.Greater(t, second(keeps, same).AccLen(), 10.0)
		assert.Zero(t, second(keeps, speculative.Request{CacheKey: "b"}).Drafted)
		assert.Zero(t, second(keeps, speculative.Request{}).Drafted)
		assert.Zero(t, second(keeps, speculative.Request{CacheKey: "a", NoDraft: true}).Drafted)
		assert.Zero(t, second(speculative.Options{Draft: silentDraft}, same).Drafted)
		assert.Zero(t, second(speculative.Options{OutputHistory: 1000}, same).Drafted)
		assert.Zero(t, second(speculative.Options{Draft: silentDraft, OutputHistory: 1000, DraftTokens: 3}, same).Drafted)
	})
}

// A timedTarget takes a second for any pass.
type timedTarget struct{ speculative.Target }

func (t timedTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	sleepSeconds(1)
	return t.Target.Forward(ctx, steps)
}

// An output was decided by its seed's coins, so a copy of it would foresee the same coins in the next request.
func TestCopyingTheOutputOfTheSameSeedBiasesNoVerifier(t *testing.T) {
	const seeds, length, vocabulary = 300, 9, 4
	target := timedTarget{constantTarget(make([]float32, vocabulary))}
	for _, verifier := range []speculative.Verifier{speculative.Rejection{}, speculative.Block{}} {
		for source, opts := range map[string]speculative.Options{"a prediction": {}, "the history": {Draft: silentDraft, OutputHistory: 100}} {
			simclock.Test(t, func(t *testing.T) {
				var zeros [length]float64
				for seed := range uint64(seeds) {
					opts.Verifier = verifier
					d := newDecoder(t, target, opts)
					request := speculative.Request{Prompt: []int{1}, MaxTokens: length, Sampling: speculative.Sampling{Temperature: 1, Seed: seed}}
					if first := output(t, d, request); opts.Draft == nil {
						request.Prediction = ids(first)
					}
					for i, token := range ids(output(t, d, request)) {
						if token == 0 {
							zeros[i]++
						}
					}
				}
				for i, count := range zeros { // whose standard deviation is 0.025
					assert.InDelta(t, 1.0/vocabulary, count/seeds, 0.1, "%T with %s, at token %d", verifier, source, i)
				}
			})
		}
	}
}

// A recurrent model keeps a record of each accepted token until the generation's next round, which a slow reader may put off.
func TestGenerationsThatSitOutShareTheLongCopies(t *testing.T) {
	text := randomText(1, 600)
	simclock.Test(t, func(t *testing.T) {
		d := newDecoder(t, reciter(text, rowCosts["cheap rows"]), speculative.Options{})
		request := speculative.Request{Prompt: text[:1], Prediction: text[1:]}
		var waiting []*speculative.Generation
		for _, longest := range []int{63, 31, 21, 16, 16} {
			assert.Len(t, recite(t, d, text, 1, request).AcceptedAt, longest)
			waiting = append(waiting, start(t, d, request))
		}
		for _, g := range waiting {
			g.Pause()
		}
		assert.Len(t, recite(t, d, text, 1, request).AcceptedAt, 63)
	})
}
