package draft_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// suffixProposer opens a sequence, and returns a function that queries it.
func suffixProposer(t testing.TB, opts draft.SuffixOptions, prompt []int) func(text []int, budget int) []int {
	suffix, err := draft.NewSuffix(opts)
	require.NoError(t, err)
	seq, _, err := suffix.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt})
	require.NoError(t, err)
	return func(text []int, budget int) []int {
		proposal := suffix.Propose(t.Context(), []speculative.Query{{Sequence: seq, Tokens: text, Budget: budget}})[0]
		if proposal.Err != nil {
			t.Fatal(proposal.Err)
		}
		return proposal.Tokens
	}
}

func TestSuffixProposals(t *testing.T) {
	for name, test := range map[string]struct {
		minMatch   int
		text, want []int
	}{
		"no text":            {1, nil, nil},
		"no match":           {1, []int{1, 2, 3}, nil},
		"too short a match":  {0, []int{1, 2, 3, 1}, nil},
		"a lowered minimum":  {1, []int{1, 2, 3, 1}, []int{2}},
		"a raised minimum":   {3, []int{1, 2, 3, 4, 1, 2}, nil},
		"a short match":      {0, []int{1, 2, 3, 4, 5, 1, 2}, []int{3}},
		"the longest wins":   {0, []int{1, 2, 3, 4, 5, 2, 3, 6, 1, 2, 3}, []int{4, 5}},
		"the latest wins":    {0, []int{1, 2, 3, 1, 2, 4, 1, 2, 5, 1, 2}, []int{5}},
		"a period continues": {0, []int{1, 2, 1, 2, 1, 2, 1, 2, 1}, []int{2, 1, 2, 1}},
		"a long run":         {0, slices.Repeat([]int{7}, 200), []int{7, 7, 7, 7}},
	} {
		propose := suffixProposer(t, draft.SuffixOptions{MinMatch: test.minMatch}, nil)
		assert.Equal(t, test.want, propose(test.text, 4), name)
	}
}

// searchSuffix tries every earlier end.
func searchSuffix(text []int, budget int) []int {
	best, bestEnd := 0, 0
	for end := 1; end < len(text); end++ {
		match := 0
		for match < end && text[end-1-match] == text[len(text)-1-match] {
			match++
		}
		if match >= best {
			best, bestEnd = match, end
		}
	}
	var proposal []int
	for i := range min(budget, best-1) {
		proposal = append(proposal, slices.Concat(text, proposal)[bestEnd+i])
	}
	return proposal
}

func TestSuffixAgreesWithExhaustiveSearch(t *testing.T) {
	for _, letters := range []int{2, 3, 10} {
		random := rand.New(rand.NewPCG(1, uint64(letters)))
		text := []int{0, 1, 0}
		propose := suffixProposer(t, draft.SuffixOptions{}, text)
		for len(text) < 1500 {
			if text = append(text, random.IntN(letters)); random.IntN(8) == 0 {
				quote := text[random.IntN(len(text)):]
				text = append(text, quote[:min(len(quote), random.IntN(12))]...)
			}
			require.Equal(t, searchSuffix(text, 20), propose(text, 20), "%d letters, %d tokens", letters, len(text))
		}
	}
}

func TestSuffixConforms(t *testing.T) {
	suffix, err := draft.NewSuffix(draft.SuffixOptions{})
	require.NoError(t, err)
	assert.True(t, suffix.Info().Heuristic)
	assert.NoError(t, spectest.CheckDraft(t.Context(), suffix, &spectest.Target{}))
}

func TestSuffixRefusesBadInput(t *testing.T) {
	_, err := draft.NewSuffix(draft.SuffixOptions{MinMatch: -1})
	require.ErrorIs(t, err, speculative.ErrInvalid)

	suffix, err := draft.NewSuffix(draft.SuffixOptions{})
	require.NoError(t, err)
	open := func() speculative.DraftSequence {
		seq, _, err := suffix.Open(t.Context(), speculative.SequenceOptions{Prompt: []int{1, 2}})
		require.NoError(t, err)
		return seq
	}
	closed := open()
	require.NoError(t, closed.Close())
	for _, query := range []speculative.Query{{}, {Sequence: closed, Tokens: []int{1, 2, 3}}, {Sequence: open(), Tokens: []int{1}}} {
		assert.ErrorIs(t, suffix.Propose(t.Context(), []speculative.Query{query})[0].Err, speculative.ErrInvalid)
	}
}

func BenchmarkSuffixRound(b *testing.B) {
	for _, length := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("context=", length), func(b *testing.B) {
			words := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 1, 50_000)
			text := make([]int, length+1000)
			for i := range text {
				text[i] = int(words.Uint64())
			}
			var propose func([]int, int) []int
			for i := 0; b.Loop(); i = (i + 1) % 1000 {
				if i == 0 {
					b.StopTimer()
					propose = suffixProposer(b, draft.SuffixOptions{}, text[:length])
					b.StartTimer()
				}
				propose(text[:length+i+1], 8)
			}
		})
	}
}
