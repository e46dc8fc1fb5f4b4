package gpu_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// Twins are one text on the model under test, and on one that replays nothing.
type twins [2]speculative.Sequence

// A replayer runs passes of few shapes, so that they come again with other texts, trees, taps and memory.
type replayer struct {
	*rand.Rand
	t      *testing.T
	models [2]*target.Model
	texts  [3]twins
}

func (r *replayer) reopen(text int) {
	taps := [][]int{nil, {0, 2}, {1, 2}, {2, 0}}[r.IntN(4)]
	for side, model := range r.models {
		if s := r.texts[text][side]; s != nil {
			require.NoError(r.t, s.Close())
		}
		s, _, err := model.Open(r.t.Context(), speculative.SequenceOptions{Taps: taps})
		require.NoError(r.t, err)
		r.texts[text][side] = s
	}
}

// step mostly has two or three tokens, but now and then takes a text past a page or a window.
func (r *replayer) step() speculative.Step {
	info, count := r.models[0].Info(), 2+r.IntN(2)
	if r.IntN(24) == 0 {
		count = 29
	}
	step := speculative.Step{Parents: speculative.Chain(speculative.Root, count), Outputs: count}
	for range count {
		step.Tokens = append(step.Tokens, r.IntN(info.Vocabulary))
	}
	if count == 3 && info.Trees && r.IntN(2) == 0 {
		step.Parents[2] = 0
	}
	return step
}

func valuesOf(t *testing.T, rows speculative.Rows) (values []float32) {
	if rows != nil {
		b, tensor := rows.(backend.Resident).Resident()
		values = read(t, b, tensor)
	}
	return values
}

// pass returns the fault of the model under test, whose texts then start again.
func (r *replayer) pass(ctx context.Context) error {
	texts := r.Perm(len(r.texts))[:1+r.IntN(2)]
	var steps [2][]speculative.Step
	for _, text := range texts {
		step := r.step()
		for side := range steps {
			step.Sequence = r.texts[text][side]
			steps[side] = append(steps[side], step)
		}
	}
	got := r.models[0].Forward(ctx, steps[0])
	if err := got[0].Err; err != nil {
		for _, text := range texts {
			r.reopen(text)
		}
		return err
	}
	for i, want := range r.models[1].Forward(r.t.Context(), steps[1]) {
		require.NoError(r.t, want.Err)
		require.True(r.t, slices.Equal(valuesOf(r.t, want.Logits), valuesOf(r.t, got[i].Logits)), "logits")
		require.True(r.t, slices.Equal(valuesOf(r.t, want.Hidden), valuesOf(r.t, got[i].Hidden)), "taps")
		var path []int
		for node := r.IntN(len(steps[0][i].Tokens)); node != speculative.Root; node = steps[0][i].Parents[node] {
			path = slices.Insert(path, 0, node)
		}
		for _, s := range r.texts[texts[i]] {
			require.NoError(r.t, s.Commit(r.t.Context(), path))
		}
	}
	return nil
}

// crowd leaves about so many bytes of a card free, in several gaps.
func crowd(b backend.Backend, bytes int) (ballast []backend.Tensor) {
	const floatBytes, pieces = 4, 8
	var gaps []backend.Tensor
	for range pieces {
		gaps, ballast = append(gaps, b.Alloc(1, 1+bytes/floatBytes/pieces)), append(ballast, b.Alloc(1, 1))
	}
	for cols := 1 << 24; cols >= 64; {
		piece := b.Alloc(1, cols)
		if ballast = append(ballast, piece); b.Sync(context.Background()) != nil {
			cols /= 2
		}
	}
	b.Free(gaps...)
	return ballast
}

// clog leaves so many bytes, a power of two, of the parameter buffer of a stand-in's card.
func clog(b backend.Backend, bytes int) {
	const floatBytes, bufferBytes = 4, 4 << 20
	_ = b.Sync(context.Background())
	for ; bytes < bufferBytes; bytes *= 2 {
		values := make([]float32, bytes/2/floatBytes+1) // which are padded to twice that
		dst := b.Alloc(1, len(values))
		b.Write(dst, values)
		b.Free(dst)
	}
}

// Passes also meet a full pool, a full parameter buffer and a cancelled context.
func TestReplayedPassesChangeNoBit(t *testing.T) {
	eachSoak(t, func(t *testing.T, m wideModel, b, plain backend.Backend) {
		r := &replayer{Rand: rand.New(rand.NewPCG(1, 2)), t: t, models: [2]*target.Model{m.open(t, b), m.open(t, plain)}}
		for text := range r.texts {
			r.reopen(text)
		}
		_, oneCard := b.(backend.Bounded)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		for range 60 * *soakLength {
			switch chance := r.IntN(20); {
			case chance == 0:
				r.reopen(r.IntN(len(r.texts)))
			case chance == 1:
				require.ErrorIs(t, r.pass(cancelled), context.Canceled)
			case chance == 2:
				clog(b, 1<<(6+r.IntN(9)))
				require.NoError(t, r.pass(t.Context()))
			case chance < 8 && oneCard:
				ballast := crowd(b, 1<<(12+r.IntN(9)))
				if err := r.pass(t.Context()); err != nil {
					require.ErrorAs(t, err, new(*backend.MemoryError))
				}
				b.Free(ballast...)
			default:
				require.NoError(t, r.pass(t.Context()))
			}
		}
	})
}

// A draft that queues its tokens does not wait, so its fault is found by the target.
func TestARoundWithoutMemoryFailsOnlyItsRequests(t *testing.T) {
	t.Parallel()
	b, m := vendors[0].open(t, backend.GPUOptions{}), wideModel{dir: fixture.Path("kimi"), head: fixture.Path("kimi-eagle31")}
	model := m.open(t, b)
	request := speculative.Request{Prompt: prompt(model, 3), MaxTokens: 5}
	want := fixture.Decode(t, model, speculative.Options{}, request)
	for _, warm := range []bool{false, true} {
		for free, fits := 0, false; !fits; free = 2*free + 256 {
			opts := m.drafting(t, b, model)
			if warm {
				fixture.Decode(t, model, opts, request)
			}
			round, generations := startRounds(t, model, opts, request)
			round()
			ballast := crowd(b, free)
			round()
			if fits = generations[0].Err() == nil; !fits {
				require.ErrorAs(t, generations[0].Err(), new(*backend.MemoryError), "%d bytes", free)
			}
			b.Free(ballast...)
			fixture.RequireSameBits(t, want, fixture.Decode(t, model, opts, request))
		}
	}
}

func TestAFailedCardEndsQueuedRoundsWithItsError(t *testing.T) {
	t.Parallel()
	v, m := vendors[0], alternatingMistral(t)
	for _, failing := range []driver.Function{driver.Upload, driver.LaunchGraph, driver.SyncStream} {
		t.Run(v.symbols[failing], func(t *testing.T) {
			d := v.standIn(t)
			b := v.openOn(t, d, backend.GPUOptions{PlainKernels: true}) // which spares the check at opening
			model := m.open(t, b)
			opts, request := m.drafting(t, b, model), speculative.Request{Prompt: prompt(model, 3)}
			laterRound, later := startRounds(t, model, opts, request)
			round, first := startRounds(t, model, opts, request)
			laterRound()
			for range 6 {
				round()
			}
			d.FailNext(v.symbols[failing], 700)
			round()
			laterRound()
			require.ErrorAs(t, first[0].Err(), new(*backend.DriverError))
			require.ErrorAs(t, later[0].Err(), new(*backend.DriverError))
		})
	}
}
