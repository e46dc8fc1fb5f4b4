package depth_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
)

// A replayedModel answers by position from a recorded text, whatever tokens it is given. Each pass calls spend.
type replayedModel struct {
	vocabulary int
	logits     func(position int, row []float32)
	spend      func(rows int)
}

type replayedSequence struct {
	committed int
	depths    []int // of the tentative tokens
}

func (s *replayedSequence) Close() error { return nil }

func (s *replayedSequence) Commit(_ context.Context, path []int) error {
	s.committed, s.depths = s.committed+len(path), nil
	return nil
}

type replayedRows struct {
	*replayedModel
	positions []int
}

func (r replayedRows) Shape() (rows, width int) { return len(r.positions), r.vocabulary }

func (r replayedRows) Read(_ context.Context, i int, row []float32) error {
	for token := range row {
		row[token] = -100
	}
	r.logits(r.positions[i], row)
	return nil
}

func (m *replayedModel) Info() speculative.TargetInfo {
	return speculative.TargetInfo{Vocabulary: m.vocabulary, MaxContext: 1000, Trees: true}
}

func (m *replayedModel) Open(context.Context, speculative.SequenceOptions) (speculative.Sequence, int, error) {
	return new(replayedSequence), 0, nil
}

func (m *replayedModel) Forward(_ context.Context, steps []speculative.Step) []speculative.Result {
	step, rows := steps[0], replayedRows{replayedModel: m}
	s := step.Sequence.(*replayedSequence)
	for _, parent := range step.Parents {
		if s.depths = append(s.depths, 1); parent != speculative.Root {
			s.depths[len(s.depths)-1] += s.depths[parent]
		}
	}
	for _, depth := range s.depths[len(s.depths)-step.Outputs:] {
		rows.positions = append(rows.positions, s.committed+depth)
	}
	m.spend(len(step.Tokens))
	return []speculative.Result{{Logits: rows}}
}

// renumbered returns the texts with token ids from 0 up, so that rows of logits are short, and the number of ids.
func renumbered(texts []text) (_ []text, vocabulary int) {
	for _, t := range texts {
		ids := map[int]int{}
		renumber := func(token *int) {
			if _, ok := ids[*token]; !ok {
				ids[*token] = len(ids)
			}
			*token = ids[*token]
		}
		for i := range t.Prompt {
			renumber(&t.Prompt[i])
		}
		for i := range t.Output {
			renumber(&t.Output[i])
			for rank := range 3 {
				renumber(&t.Guesses[i][2*rank])
			}
		}
		vocabulary = max(vocabulary, len(ids))
	}
	return texts, vocabulary
}

// treeCost is the mean cost of decoding a trace's texts with the real decoder and a real [draft.Model], whose
// guesses are the recorded ones.
func treeCost(t *testing.T, timed trace, vocabulary int) (cost float64) {
	const unlisted = 10 // tokens share the probability that the three guesses leave
	const runs = 16
	m, slowdowns := timed.fit()
	simclock.Test(t, func(t *testing.T) {
		for run := range uint64(runs) {
			random := rand.New(rand.NewPCG(run, 1))
			var current text
			var decoding bool
			next, slowDraft, slowPass := replayed(slowdowns)(random), 1.0, 1.0
			spend := func(amount, slowdown float64) {
				if decoding {
					cost += amount / runs
					time.Sleep(time.Duration(amount * slowdown * float64(time.Microsecond)))
				}
			}
			at := func(position int) int { return min(position-len(current.Prompt), len(current.Output)-1) }
			target := &replayedModel{vocabulary + unlisted, func(position int, row []float32) { row[current.Output[at(position)]] = 0 }, func(rows int) {
				spend(m.pass(rows), slowPass)
				slowDraft, slowPass = next(0)
			}}
			small, err := draft.NewModel(&replayedModel{vocabulary + unlisted, func(position int, row []float32) {
				guesses := current.Guesses[at(position)]
				for rank := range 3 {
					row[guesses[2*rank]] = float32(math.Log(float64(guesses[2*rank+1]) + 0.1))
				}
				copy(row[vocabulary:], slices.Repeat([]float32{float32(math.Log(float64(max(1000-guesses[1]-guesses[3]-guesses[5], 1)) / unlisted))}, unlisted))
			}, func(rows int) { spend(m.step+m.catchUp*float64(rows-1), slowDraft) }}, draft.ModelOptions{})
			require.NoError(t, err)
			decoder, err := speculative.NewDecoder(target, speculative.Options{Draft: small})
			require.NoError(t, err)
			for _, i := range random.Perm(len(timed.Texts)) {
				current, decoding = timed.Texts[i], false
				g, err := decoder.Start(t.Context(), speculative.Request{Prompt: current.Prompt, MaxTokens: len(current.Output)})
				require.NoError(t, err)
				for ; !g.Done(); decoding = true {
					decoder.Round(t.Context(), g)
				}
				require.NoError(t, g.Err())
			}
		}
	})
	return cost
}

func TestTreesBeatEveryFixedDepthOnRecordedRuns(t *testing.T) {
	texts, vocabulary := renumbered(readTrace(t, "model-bf16").Texts)
	for _, name := range []string{"model-bf16", "model-int4", "model-int4-busy", "mixture"} {
		t.Run(name, func(t *testing.T) {
			timed := readTrace(t, name)
			timed.Texts = texts
			w := timed.workload()
			trees, chains := treeCost(t, timed, vocabulary), w.leastCost(everyDepth()...)/2 // which decodes each text twice
			t.Logf("trees are %.2f times as fast as plain decoding, and %.2f times the best fixed depth", sum(w.costs(noDraft))/2/trees, chains/trees)
			assert.Less(t, trees, chains)
		})
	}
}
