package draft

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A followed is a node that a draft ran, with its best guess there.
type followed struct {
	text, path []int
	guess      int
}

// freeRows makes every row and pass free, and records the nodes that the draft follows.
type freeRows struct {
	speculative.Draft
	memory      func(speculative.DraftSequence) *memory
	calibration *calibration
	followed    []followed
}

func (f *freeRows) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	*f.calibration = calibration{} // without which, guesses would not be in the order of their logits
	for i := range queries {
		f.memory(queries[i].Sequence).candidates = nil
		queries[i].Prices, queries[i].Trees = &speculative.Prices{Rows: make([]float64, queries[i].Budget)}, true
	}
	proposals := f.Draft.Propose(ctx, queries)
	for _, query := range queries {
		m := f.memory(query.Sequence)
		if matched, _ := m.index.longestMatch(); matched > 0 { // the text would have a say in the order
			continue
		}
		for i, c := range m.candidates {
			if i == 0 || !slices.Equal(c.after, m.candidates[i-1].after) {
				f.followed = append(f.followed, followed{slices.Clone(query.Tokens), c.after, c.token})
			}
		}
	}
	return proposals
}

// requireBranches asks for two nodes beyond the first level that share a pass, but not a parent.
func requireBranches(t *testing.T, all []followed) {
	t.Helper()
	for i, n := range all[1:] {
		if last := len(n.path) - 1; last > 0 && len(all[i].path) == len(n.path) && !slices.Equal(all[i].path[:last], n.path[:last]) {
			return
		}
	}
	t.Fatal("the draft followed no two branches")
}

// The small model's logits hash the whole text, so a wrong parent or commit changes its guess.
func TestAModelGuessesOnEachBranchFromItsOwnPath(t *testing.T) {
	small := &spectest.Target{Vocabulary: 12, Blur: 1}
	model, err := NewModel(small, ModelOptions{})
	require.NoError(t, err)
	free := &freeRows{Draft: model, calibration: &model.calibration, memory: func(s speculative.DraftSequence) *memory { return &s.(*modelSequence).memory }}
	var requests []speculative.Request
	for first := range 6 {
		requests = append(requests, speculative.Request{Prompt: []int{first}, MaxTokens: 40})
	}
	fixture.Decode(t, &spectest.Target{Vocabulary: 12}, speculative.Options{Draft: free, DraftTokens: 16}, requests...)
	requireBranches(t, free.followed)
	for _, n := range free.followed {
		logits := small.Logits(slices.Concat(n.text, n.path))
		require.Equal(t, slices.Index(logits, slices.Max(logits)), n.guess, "%v after %v", n.path, n.text)
	}
}

// forcing is a mask that allows only its tokens, and then any.
type forcing struct {
	tokens   []int
	accepted int
}

func (f *forcing) Apply(bias []float32) error {
	for token := range bias {
		if f.accepted < len(f.tokens) && token != f.tokens[f.accepted] {
			bias[token] = float32(math.Inf(-1))
		}
	}
	return nil
}

func (f *forcing) Accept(int) bool  { f.accepted++; return true }
func (f *forcing) Rewind(count int) { f.accepted -= count }

// Chains match the head's trainer, and a mask leads one along each branch.
func TestAHeadGuessesOnEachBranchAsInAChain(t *testing.T) {
	for _, name := range []string{"eagle3-llama", "eagle31-mla"} {
		m, b := openTarget(t, fixture.Path(readOracle(t, name).Target))
		head := openHead(t, fixture.Path(name), m, EagleOptions{Backend: b})
		head.logitScale = 3 // random weights favour no token
		free := &freeRows{Draft: head, calibration: &head.calibration, memory: func(s speculative.DraftSequence) *memory { return &s.(*headSequence).memory }}
		fixture.Decode(t, m, speculative.Options{Draft: free, DraftTokens: 16},
			speculative.Request{Prompt: []int{5, 6, 7}, MaxTokens: 20}, speculative.Request{Prompt: []int{9, 8}, MaxTokens: 20})
		requireBranches(t, free.followed)
		for _, n := range free.followed[:40] {
			last, chain := len(n.text)-1, &recorder{Eagle: head}
			request := speculative.Request{Prompt: n.text[:last], Mask: &forcing{tokens: slices.Concat(n.text[last:], n.path)}, MaxTokens: len(n.path) + 3}
			fixture.Decode(t, m, speculative.Options{Draft: chain, DraftTokens: len(n.path) + 1}, request)
			require.Equal(t, append(slices.Clone(n.path), n.guess), chain.proposed[0], name)
		}
	}
}
