package target_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// A keeper is a picker that can also look up its own picks, as a card can.
type keeper struct {
	*picker
	op.Runner
}

func (keeper) FreeMemory() int64 { return 1 << 30 }

func newKeeper(t *testing.T) keeper {
	p := newPicker(t)
	return keeper{p, p.Backend.(op.Runner)}
}

// A witness notes the proposals that it verifies.
type witness struct {
	speculative.Gumbel
	proposed *[][]int
}

func (w witness) Verify(ctx context.Context, p speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
	*w.proposed = append(*w.proposed, slices.Clone(p.Tokens))
	return w.Gumbel.Verify(ctx, p, scores)
}

// verified returns each proposal, and then each output. The requests end at different times, so their last budgets differ.
func verified(t *testing.T, b backend.Backend, pair pairing, samplings ...speculative.Sampling) (proposed [][]int) {
	m, opts := pair(b)
	opts.Verifier = witness{proposed: &proposed}
	requests := requestsWith(samplings...)
	for i := range requests {
		requests[i].MaxTokens = 11 + 3*i
	}
	for _, output := range fixture.Decode(t, m, opts, requests...) {
		proposed = append(proposed, output.Tokens)
	}
	return proposed
}

// hot makes the shared noise decide, so that a random head is often right.
var hot = speculative.Sampling{Temperature: 6}

func TestQueuedProposalsAreTheHosts(t *testing.T) {
	samplings := append([]speculative.Sampling{hot, hot}, ruledSamplings[:4]...)
	for head, name := range map[string]string{"kimi-eagle31": "kimi", "eagle3-window": "mistral", "eagle3-llama": "llama"} {
		pair := withHeadFor(t, name, fixture.Path(head))
		for _, batch := range [][]speculative.Sampling{samplings[:1], samplings, slices.Concat(hostSamplings, samplings)} {
			want := verified(t, fixture.CPU(t, cpu.Options{Threads: 1}), pair, batch...)
			require.Equal(t, want, verified(t, newKeeper(t), pair, batch...), head)
		}
	}
}

func TestRanksRepeatQueuedRounds(t *testing.T) {
	pair := withHeadFor(t, "kimi", fixture.Path("kimi-eagle31"))
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Pipeline: 2}, {Tensor: 2, Pipeline: 2}} {
		ranks := fixture.Ranks(t, layout.Ranks())
		for i := range ranks {
			ranks[i].Backend = keeper{&picker{Backend: ranks[i].Backend}, ranks[i].Backend.(op.Runner)}
		}
		opts := parallel.Options{Layout: layout}
		want := verified(t, fixture.Group(t, opts), pair, hot, hot)
		require.Equal(t, want, verified(t, fixture.Group(t, opts, ranks...), pair, hot, hot), layout)
	}
}

func TestAQueuedRoundWaitsOnceAndHasOneShape(t *testing.T) {
	b := newKeeper(t)
	m, opts := withHeadFor(t, "kimi", fixture.Path("kimi-eagle31"))(b)
	decoder, generations := startAll(t, m, opts, speculative.Request{Prompt: []int{5, 6}, Sampling: hot})
	var shape []string
	g, accepted := generations[0], make(map[int]bool)
	for round := range 24 {
		before := g.Stats().Accepted
		b.reset()
		decoder.Round(t.Context(), g)
		require.NoError(t, g.Err())
		if round > 2 {
			require.Equal(t, 1, b.waits)
			require.Equal(t, shape, b.memory)
		}
		shape, accepted[g.Stats().Accepted-before] = b.memory, true
	}
	require.Greater(t, len(accepted), 2)
}

// A wrapper from before there were queues reads the tokens that pass through it.
type inspectedTarget struct {
	*target.Model
	t *testing.T
}

func (m inspectedTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	require.Nil(m.t, steps[0].Queued)
	return m.Model.Forward(ctx, steps)
}

func TestWrappersSeeRealTokens(t *testing.T) {
	pair, requests := withHead(t, fixture.Path("eagle31-mla")), requestsWith(hot)
	m, opts := pair(fixture.CPU(t, cpu.Options{Threads: 1}))
	want := traceOf(t, m, opts, requests)
	m, opts = pair(newKeeper(t))
	require.Equal(t, want, traceOf(t, m, opts, requests))
	require.Positive(t, fixture.Decode(t, inspectedTarget{m, t}, opts, requests...)[0].Stats.Drafted)
}

func TestAcceptedQueuedTokensAreReused(t *testing.T) {
	m, opts := withHead(t, fixture.Path("eagle31-mla"))(newKeeper(t))
	require.NoError(t, m.LimitCache(0, 1024))
	first := fixture.Decode(t, m, opts, speculative.Request{Prompt: []int{5, 6}, Sampling: hot, MaxTokens: 70})[0]
	require.Positive(t, first.Stats.Accepted)
	again := fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: append([]int{5, 6}, first.Tokens...), MaxTokens: 1})[0]
	require.Equal(t, 2*backend.PageSize, again.Stats.Reused)
}

// Padding must not fail a proposal that fits without it.
func TestAQueuedDraftFillsItsCache(t *testing.T) {
	const context = backend.PageSize
	m, opts := withHead(t, fixture.Path("eagle31-mla"))(newKeeper(t))
	require.NoError(t, opts.Draft.(*draft.Eagle).LimitCache(context, 0))
	for prompt := 2; prompt < 8; prompt++ {
		request := speculative.Request{Prompt: speculative.Chain(5, prompt), Sampling: hot, MaxTokens: context + 2 - prompt}
		require.Len(t, fixture.Decode(t, m, opts, request)[0].Tokens, request.MaxTokens)
	}
}

func TestNaNInAQueuedDraftIsNamedAndForgotten(t *testing.T) {
	dir := fixture.Copy(t, "eagle31-mla")
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) { ts.SpoilBF16("fc.weight", 3) })
	m, opts := withHead(t, dir)(newKeeper(t))
	head, prompt := opts.Draft.(*draft.Eagle), speculative.Chain(5, 70)
	require.NoError(t, head.LimitCache(0, 1024))
	decoder, generations := startAll(t, m, opts, speculative.Request{Prompt: prompt, MaxTokens: 9})
	for !generations[0].Done() {
		decoder.Round(t.Context(), generations...)
	}
	require.ErrorIs(t, generations[0].Err(), speculative.ErrNotFinite)
	require.ErrorContains(t, generations[0].Err(), "draft")
	s, reused, err := head.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt, MaxReused: 69})
	require.NoError(t, err)
	require.Zero(t, reused)
	require.NoError(t, s.Close())
}

func TestBadQueuedTokensAreRefused(t *testing.T) {
	b, other := newKeeper(t), newKeeper(t)
	m := open(t, fixture.Path("llama"), target.Options{Backend: b})
	for name, queued := range map[string]speculative.Rows{
		"on the host":        speculative.HostRows{Values: []float32{1}, Cols: 1},
		"on another backend": backend.Handle{Backend: other, Tensor: other.Alloc(1, 1)},
		"too many":           backend.Handle{Backend: b, Tensor: b.Alloc(1, 3)},
		"in two rows":        backend.Handle{Backend: b, Tensor: b.Alloc(2, 1)},
	} {
		s, _, err := m.Open(t.Context(), speculative.SequenceOptions{})
		require.NoError(t, err)
		step := speculative.Step{Sequence: s, Tokens: []int{1, 0}, Parents: []int{-1, 0}, Outputs: 2, Queued: queued}
		require.ErrorIs(t, m.Forward(t.Context(), []speculative.Step{step})[0].Err, speculative.ErrInvalid, name)
	}
}

// Free text, and a constrained neighbour of it, must not bring the waits back.
func TestAGrammarKeepsARoundOnTheDevice(t *testing.T) {
	pair, b := withHead(t, fixture.Path("eagle31-mla")), newKeeper(t)
	requests := func(m *target.Model) (all []speculative.Request) {
		for _, free := range []int{1000, 6} {
			all = append(all, speculative.Request{Prompt: []int{5, 6}, Sampling: hot, MaxTokens: 30, Mask: &fixture.Form{Vocabulary: m.Info().Vocabulary, Free: free}})
		}
		return all
	}
	host, _ := pair(fixture.CPU(t, cpu.Options{Threads: 1}))
	want := traceOf(t, host, speculative.Options{}, requests(host)).tokens
	m, opts := pair(b)
	decoder, generations := startAll(t, m, opts, requests(m)...)
	for round := 0; !generations[0].Done() || !generations[1].Done(); round++ {
		alone := generations[0].Done()
		b.reset()
		if decoder.Round(t.Context(), generations...); round > 0 && !alone {
			require.Equal(t, 1, b.waits-b.rowsRead, "besides the rows of refused picks")
		}
	}
	for i, g := range generations {
		require.NoError(t, g.Err())
		require.True(t, slices.EqualFunc(want[i], g.Tokens(), func(a, b speculative.Token) bool { return a.ID == b.ID }))
	}
}
