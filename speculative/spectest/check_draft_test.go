package spectest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A digestDraft proposes from a digest of all that it has observed, hidden states
// included. It is sound unless fault names a mistake to make.
type digestDraft struct{ fault string }

type digest struct {
	fault         string
	sum           int
	asked, closed bool
}

func (digestDraft) Info() speculative.DraftInfo {
	return speculative.DraftInfo{Taps: []int{2}, HiddenSize: 8}
}

func (d digestDraft) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if d.fault == "claims a prefix" {
		return &digest{}, opts.MaxReused, nil
	}
	return &digest{fault: d.fault}, 0, nil
}

func (d digestDraft) Propose(_ context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	for i, query := range queries {
		state := query.Sequence.(*digest)
		state.asked = true
		switch d.fault {
		case "shares state":
			state = queries[0].Sequence.(*digest)
		case "keeps proposals":
			state.sum++
		case "overspends":
			query.Budget = 3
		case "is silent":
			query.Budget = 0
		case "edits the text":
			query.Tokens[len(query.Tokens)-1] = 0
		case "panics":
			panic("lost")
		}
		for node := range query.Budget {
			proposals[i].Tokens = append(proposals[i].Tokens, (state.sum+node)%100)
		}
	}
	return proposals
}

func (d *digest) Observe(ctx context.Context, seen speculative.Observation) error {
	if d.fault == "sleeps when not asked" && !seen.Prefill && !d.asked {
		return nil
	}
	d.asked = false
	if d.fault == "counts chunks" && seen.Prefill {
		d.sum++
	}
	row := make([]float32, 8)
	for _, index := range seen.HiddenRows {
		if err := seen.Hidden.Read(ctx, index, row); err != nil {
			return err
		}
		d.sum = (d.sum*31 + int(1000*(row[0]+1))) % 1000003
	}
	return nil
}

func (d *digest) Close() error {
	if d.closed && d.fault == "closes once" {
		return errors.New("closed twice")
	}
	d.closed = true
	return nil
}

func TestCheckDraftPassesSoundDrafts(t *testing.T) {
	for _, draft := range []speculative.Draft{digestDraft{}, spectest.Random{Vocabulary: 100}, spectest.Random{Vocabulary: 100, Branch: true}} {
		for _, target := range []*faultyTarget{{}, {info: inexact, after: shiftLogits(1e-3, oneToken)}} {
			require.NoError(t, spectest.CheckDraft(t.Context(), draft, target))
			assert.Zero(t, target.OpenSequences())
			assert.Less(t, target.tokens, 2000)
		}
	}
}

func TestCheckDraftFindsFaults(t *testing.T) {
	for fault, want := range map[string]string{
		"claims a prefix":       "reused prefix: ",
		"counts chunks":         "prefill chunks: ",
		"shares state":          "batches: ",
		"keeps proposals":       "rejected proposals: ",
		"sleeps when not asked": "rounds without the draft: ",
		"overspends":            "on a budget of 1",
		"is silent":             "proposed nothing",
		"edits the text":        "greedy output: token 1",
		"closes once":           "closing: ",
		"panics":                "panic: lost",
	} {
		t.Run(fault, func(t *testing.T) {
			for _, target := range []*faultyTarget{{}, {info: inexact}} {
				require.ErrorContains(t, spectest.CheckDraft(t.Context(), digestDraft{fault}, target), want)
				assert.Zero(t, target.OpenSequences())
			}
		})
	}
	assert.ErrorIs(t, spectest.CheckDraft(t.Context(), spectest.Random{Vocabulary: 7}, &spectest.Target{}), speculative.ErrMismatch)
}

func TestCheckDraftReusesPages(t *testing.T) {
	for _, page := range []int{16, 32, 64} {
		wholePages := func(opts *speculative.SequenceOptions) { opts.MaxReused -= opts.MaxReused % page }
		require.NoError(t, spectest.CheckDraft(t.Context(), digestDraft{}, &faultyTarget{open: wholePages}))
		require.ErrorContains(t, spectest.CheckDraft(t.Context(), digestDraft{"claims a prefix"}, &faultyTarget{open: wholePages}), "reused prefix: ")
	}
}

func TestCheckDraftFitsAShortContext(t *testing.T) {
	require.NoError(t, spectest.CheckDraft(t.Context(), digestDraft{}, &spectest.Target{MaxContext: 44}))
	require.ErrorContains(t, spectest.CheckDraft(t.Context(), digestDraft{"claims a prefix"}, &spectest.Target{MaxContext: 44}), "reused prefix: ")
}

func TestScript(t *testing.T) {
	texts := [][]int{{9, 9, 9}, {1, 2, 30, 0, 50, 60}}
	for name, test := range map[string]struct {
		script          spectest.Script
		query           speculative.Query
		tokens, parents []int
	}{
		"right":      {spectest.Script{}, speculative.Query{Budget: 3, Trees: true}, []int{30, 0, 50}, []int{-1, 0, 1}},
		"to the end": {spectest.Script{}, speculative.Query{Budget: 9}, []int{30, 0, 50, 60}, []int{-1, 0, 1, 2}},
		"spoiled":    {spectest.Script{Spoil: func(i int) bool { return i > 2 }}, speculative.Query{Budget: 3}, []int{30, 1, 49}, []int{-1, 0, 1}},
		"branched":   {spectest.Script{Branch: true}, speculative.Query{Budget: 5, Trees: true}, []int{29, 30, 1, 0, 50}, []int{-1, -1, 1, 1, 3}},
		"no trees":   {spectest.Script{Branch: true}, speculative.Query{Budget: 2}, []int{30, 0}, []int{-1, 0}},
	} {
		test.script.Texts, test.query.Tokens = texts, []int{1, 2}
		got := test.script.Propose(t.Context(), []speculative.Query{test.query, {Tokens: []int{1, 3}, Budget: 2}})
		assert.Equal(t, []speculative.Proposal{{Tokens: test.tokens, Parents: test.parents}, {}}, got, name)
	}
}

func TestRandomNeedsAVocabulary(t *testing.T) {
	assert.ErrorIs(t, spectest.Random{}.Propose(t.Context(), []speculative.Query{{Budget: 1}})[0].Err, speculative.ErrInvalid)
}
