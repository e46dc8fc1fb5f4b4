package engine_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A meter counts the bytes of weights that real rounds read, with the experts that were really chosen.
// Like a plan, it leaves out biases and the rows that are looked up in tables.
type meter struct {
	*cpu.Backend
	speculative.Gumbel
	t       *testing.T
	sizes   map[backend.Weight]int
	experts map[backend.Experts][]backend.Expert
	read    int
	// rounds has, by the number of proposals, what was read from each verdict to the next.
	rounds map[int][]int
}

func (m *meter) Load(matrix quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	w, err := m.Backend.Load(matrix, opts)
	m.sizes[w] = len(matrix.Data) + len(matrix.Scales.Data)
	return w, err
}

func (m *meter) NewExperts(experts []backend.Expert) (backend.Experts, error) {
	list, err := m.Backend.NewExperts(experts)
	m.experts[list] = experts
	return list, err
}

func (m *meter) RMSNorm(dst, src backend.Tensor, scale backend.Weight, epsilon float32) {
	m.read += m.sizes[scale]
	m.Backend.RMSNorm(dst, src, scale, epsilon)
}

func (m *meter) MatMul(x backend.Tensor, products ...backend.Product) {
	for _, p := range products {
		m.read += m.sizes[p.Weight]
	}
	m.Backend.MatMul(x, products...)
}

func (m *meter) MatMulHeads(dst, x backend.Tensor, w backend.Weight, heads backend.Heads) {
	rows, _ := w.Shape()
	m.read += m.sizes[w] * heads.Count * (heads.To - heads.From) / rows
	m.Backend.MatMulHeads(dst, x, w, heads)
}

func (m *meter) MixExperts(dst, x backend.Tensor, list backend.Experts, choices backend.Choices) {
	all := make([]float32, choices.Experts.Rows*choices.Experts.Cols)
	assert.NoError(m.t, m.Read(context.Background(), choices.Experts, all))
	slices.Sort(all)
	for _, chosen := range slices.Compact(all) {
		e := m.experts[list][int(chosen)]
		m.read += m.sizes[e.Gate] + m.sizes[e.Up] + m.sizes[e.Down]
	}
	m.Backend.MixExperts(dst, x, list, choices)
}

func (m *meter) RunOp(o op.Op) {
	if convolve, ok := o.(op.Convolve); ok {
		m.read += m.sizes[convolve.Kernel]
	}
	m.Backend.RunOp(o)
}

func (m *meter) Verify(ctx context.Context, p speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
	m.rounds[len(p.Tokens)], m.read = append(m.rounds[len(p.Tokens)], m.read), 0
	return m.Gumbel.Verify(ctx, p, scores)
}

// meterRounds returns the mean bytes of weights in a round with the options' proposals, on varied text.
func meterRounds(t *testing.T, model string, opts engine.Options) (mean float64) {
	m := &meter{
		Backend: fixture.CPU(t, cpu.Options{Threads: 1}), t: t,
		sizes: map[backend.Weight]int{}, experts: map[backend.Experts][]backend.Expert{}, rounds: map[int][]int{},
	}
	opts.Backend, opts.Verifier = m, m
	request := engine.Request{Sampling: &speculative.Sampling{Temperature: 8, Seed: 1}, MaxTokens: 60, IgnoreEnd: true}
	succeed(t, open(t, model, opts).GenerateTokens(t.Context(), []int{5}, request))
	rounds := m.rounds[opts.DraftTokens][1:] // the first may have the prompt
	require.Greater(t, len(rounds), 5)
	for _, bytes := range rounds {
		mean += float64(bytes) / float64(len(rounds))
	}
	return mean
}

func TestAPlanGivesWhatEachKindOfDraftReads(t *testing.T) {
	// A plan takes a router's choices to be uniform, which even a random one's are not.
	const dense, mixture = 1e-9, 0.08
	random := rand.New(rand.NewPCG(1, 2))
	guesses := speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
		return speculative.Proposal{Tokens: random.Perm(128)[:query.Budget]}
	})
	blocks := fixture.BlockDrafts(t)
	for name, c := range map[string]struct {
		model, draft string
		tolerance    float64
	}{
		"a smaller model": {fixture.Path("qwen3"), fixture.Path("llama"), dense},
		"an EAGLE head":   {fixture.Path("llama"), fixture.Path("eagle31-mla"), dense},
		"DFlash":          {fixture.Path(fixture.BlockTarget), blocks["trained-dflash"].Write(t), dense},
		"DSpark":          {fixture.Path(fixture.BlockTarget), blocks["trained-dspark"].Write(t), dense},
		"DFlash 2":        {fixture.Path(fixture.BlockTarget), blocks["trained-dflash2"].Write(t), dense},
		"MTP":             {fixture.Path("deepseek-mtp"), engine.DraftMTP, mixture},
	} {
		t.Run(name, func(t *testing.T) {
			opts := engine.Options{Draft: c.draft, DraftQuantize: quant.None}
			plan := newPlan(t, c.model, opts, engine.Devices{})
			require.Equal(t, plan.Rounds, newPlan(t, c.model, opts, engine.Devices{Memory: []int64{1e12}}).Rounds, "on a card")
			lookup := newPlan(t, c.model, engine.Options{Draft: engine.DraftSuffix}, engine.Devices{})
			for _, i := range []int{0, 2} {
				round := plan.Rounds[i]
				require.Equal(t, engine.RoundPlan{DraftTokens: i + 1, Draft: []engine.Work{{}}, Verify: round.Verify}, lookup.Rounds[i])
				opts.DraftTokens = round.DraftTokens
				verifying := meterRounds(t, c.model, engine.Options{CustomDraft: guesses, DraftTokens: round.DraftTokens})
				whole := meterRounds(t, c.model, opts)
				require.InEpsilon(t, verifying, round.Verify[0].WeightsRead, c.tolerance)
				require.InEpsilon(t, whole-verifying, round.Draft[0].WeightsRead, c.tolerance)
			}
		})
	}
}

func TestAPlanStopsAtTheEndOfABlock(t *testing.T) {
	model, draft := fixture.Path(fixture.BlockTarget), fixture.BlockDrafts(t)["trained-dflash"].Write(t)
	fixture.EditJSON(t, draft, "config.json", map[string]any{"block_size": 6})
	var proposals []int
	for _, round := range newPlan(t, model, engine.Options{Draft: draft}, engine.Devices{}).Rounds {
		proposals = append(proposals, round.DraftTokens)
	}
	require.Equal(t, []int{1, 2, 3, 5}, proposals)

	plan := newPlan(t, model, engine.Options{Draft: draft, DraftTokens: 9}, engine.Devices{})
	require.Len(t, plan.Rounds, 1)
	require.Equal(t, [2]int{5, 5}, [2]int{plan.DraftTokens, plan.Rounds[0].DraftTokens})
	require.Empty(t, newPlan(t, model, engine.Options{Draft: engine.DraftNone}, engine.Devices{}).Rounds)
}
