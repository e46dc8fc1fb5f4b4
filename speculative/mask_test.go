package speculative_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A grammar allows a third of the tokens, chosen by the sum of all before, so one that
// was left behind by a rejected proposal changes all that follows.
type grammar struct {
	accepted []int
	rewound  int
}

func (g *grammar) allows(token int) bool {
	sum := len(g.accepted)
	for _, earlier := range g.accepted {
		sum += earlier
	}
	return token%3 == sum%3
}

func (g *grammar) Apply(bias []float32) error {
	for token := range bias {
		if !g.allows(token) {
			bias[token] = banned
		}
	}
	return nil
}

func (g *grammar) Accept(token int) bool {
	if !g.allows(token) {
		return false
	}
	g.accepted = append(g.accepted, token)
	return true
}

func (g *grammar) Rewind(count int) {
	g.accepted, g.rewound = g.accepted[:len(g.accepted)-count], g.rewound+count
}

func modelDraft(t *testing.T) speculative.Draft {
	d, err := draft.NewModel(&spectest.Target{Blur: 0.3}, draft.ModelOptions{})
	require.NoError(t, err)
	return d
}

func TestAMaskGivesTheBestAllowedTokensWithAnyDraft(t *testing.T) {
	prompt, oracle := []int{4, 2}, new(grammar)
	for range 60 {
		logits := new(spectest.Target).Logits(slices.Concat(prompt, oracle.accepted))
		require.NoError(t, oracle.Apply(logits))
		oracle.Accept(slices.Index(logits, slices.Max(logits)))
	}
	script := spectest.Script{Texts: [][]int{slices.Concat(prompt, oracle.accepted)}, Spoil: func(i int) bool { return i%5 == 0 }, Branch: true}
	for name, opts := range map[string]speculative.Options{
		"plain": {}, "script": drafting(script, 6), "random": drafting(spectest.Random{Vocabulary: 100, Branch: true}, 5), "model": drafting(modelDraft(t), 4),
		"block":     {Draft: spectest.Random{Vocabulary: 100}, DraftTokens: 4, Verifier: speculative.Block{}},
		"rejection": {Draft: modelDraft(t), DraftTokens: 4, Verifier: speculative.Rejection{}},
	} {
		mask := new(grammar)
		g := run(t, &spectest.Target{}, opts, speculative.Request{Prompt: prompt, MaxTokens: 60, Mask: mask})
		require.Equal(t, oracle.accepted, ids(g), name)
		require.Equal(t, oracle.accepted, mask.accepted, name)
		if name == "model" { // which would be right a third as often without the mask
			require.Greater(t, g.Stats().AccLen(), 2.0)
			require.Positive(t, mask.rewound)
		}
	}
}

func TestAMaskEndsAtTheOutputAndLeavesLogprobsAlone(t *testing.T) {
	request := speculative.Request{Prompt: []int{7}, MaxTokens: 40, Sampling: speculative.Sampling{Temperature: 1, Seed: 5}, Logprobs: true, Mask: new(grammar)}
	want := run(t, &spectest.Target{}, speculative.Options{}, request).Tokens()
	first := new(spectest.Target).Logits(request.Prompt)
	require.InDelta(t, logSoftmax(first)[want[0].ID], want[0].Logprob, 1e-9)
	for length := 1; length < 12; length++ {
		mask, seen := new(grammar), 0
		request.Mask, request.Stop = mask, func(speculative.Token) bool { seen++; return seen == length }
		g := run(t, &spectest.Target{}, drafting(modelDraft(t), 6), request)
		require.Equal(t, ids(g), mask.accepted)
		require.Equal(t, want[length-1].Logprob, g.Tokens()[length-1].Logprob)
	}
}

type faultyMask struct {
	grammar
	apply  func([]float32) error
	refuse bool
}

func (m *faultyMask) Apply(bias []float32) error { return m.apply(bias) }
func (m *faultyMask) Accept(int) bool            { return !m.refuse }

func TestAFaultyMaskFailsItsRequestAlone(t *testing.T) {
	broken := errors.New("broken")
	request := func(mask speculative.Mask) speculative.Request {
		return speculative.Request{Prompt: []int{1}, MaxTokens: 5, Mask: mask}
	}
	generations := runBatch(t, &spectest.Target{}, speculative.Options{},
		request(&faultyMask{apply: func([]float32) error { return broken }}),
		request(&faultyMask{apply: func(bias []float32) error { copy(bias, slices.Repeat([]float32{banned}, len(bias))); return nil }}),
		request(&faultyMask{apply: func([]float32) error { return nil }, refuse: true}),
		request(new(grammar)))
	require.ErrorIs(t, generations[0].Err(), broken)
	require.ErrorContains(t, generations[1].Err(), "allows no token")
	require.ErrorContains(t, generations[2].Err(), "did not accept")
	require.Len(t, generations[3].Tokens(), 5)
}

// A literal allows its text, and nothing after it.
type literal struct {
	text []int
	at   int
}

func (l *literal) allows(token int) bool { return l.at < len(l.text) && token == l.text[l.at] }

func (l *literal) Apply(bias []float32) error {
	for token := range bias {
		if !l.allows(token) {
			bias[token] = banned
		}
	}
	return nil
}

func (l *literal) Accept(token int) bool {
	if !l.allows(token) {
		return false
	}
	l.at++
	return true
}

func (l *literal) Rewind(count int) { l.at -= count }

func TestADeadEndFailsOnlyOutputThatGoesPastIt(t *testing.T) {
	text := []int{10, 11, 12, 13}
	for _, opts := range []speculative.Options{
		{}, drafting(modelDraft(t), 6),
		{Draft: modelDraft(t), DraftTokens: 6, Verifier: speculative.Block{}},
		{Draft: modelDraft(t), DraftTokens: 6, Verifier: speculative.Rejection{}},
	} {
		generations := runBatch(t, &spectest.Target{}, opts,
			speculative.Request{Prompt: []int{1}, Mask: &literal{text: text}, EndTokens: []int{13}},
			speculative.Request{Prompt: []int{1}, Mask: &literal{text: text}, Stop: func(token speculative.Token) bool { return token.ID == 13 }},
			speculative.Request{Prompt: []int{1}, Mask: &literal{text: text}})
		for _, g := range generations {
			require.Equal(t, text, ids(g))
		}
		require.NoError(t, errors.Join(generations[0].Err(), generations[1].Err()))
		require.ErrorContains(t, generations[2].Err(), "allows no token")
	}
}
