package spectest_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

type (
	steps   = []speculative.Step
	results = []speculative.Result
)

// A faultyTarget passes each call through a hook, if it has one.
type faultyTarget struct {
	spectest.Target
	info    func(*speculative.TargetInfo)
	open    func(*speculative.SequenceOptions)
	before  func(*speculative.Step)
	after   func(steps, results) results
	commit  func(speculative.Sequence, []int) error
	deaf    bool // to cancellation
	touchy  bool // about a second Close
	tokens  int
	reusing func(reused int, opts speculative.SequenceOptions) int
}

type faultySequence struct {
	speculative.Sequence
	target *faultyTarget
	closed bool
}

func (f *faultyTarget) Info() speculative.TargetInfo {
	info := f.Target.Info()
	if f.info != nil {
		f.info(&info)
	}
	return info
}

func (f *faultyTarget) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	if opts.Taps = slices.Clone(opts.Taps); f.open != nil {
		f.open(&opts)
	}
	seq, reused, err := f.Target.Open(ctx, opts)
	if f.reusing != nil {
		reused = f.reusing(reused, opts)
	}
	return &faultySequence{Sequence: seq, target: f}, reused, err
}

func (f *faultyTarget) Forward(ctx context.Context, batch steps) results {
	if f.deaf {
		ctx = context.WithoutCancel(ctx)
	}
	batch = slices.Clone(batch)
	for i := range batch {
		if seq, ok := batch[i].Sequence.(*faultySequence); ok {
			batch[i].Sequence = seq.Sequence
		}
		if batch[i].Tokens = slices.Clone(batch[i].Tokens); f.before != nil {
			f.before(&batch[i])
		}
	}
	out := f.Target.Forward(ctx, batch)
	for i, result := range out {
		if result.Err == nil {
			f.tokens += len(batch[i].Tokens)
		}
	}
	if f.after != nil {
		return f.after(batch, out)
	}
	return out
}

func (s *faultySequence) Commit(ctx context.Context, path []int) error {
	if s.target.commit != nil {
		return s.target.commit(s.Sequence, path)
	}
	return s.Sequence.Commit(ctx, path)
}

func (s *faultySequence) Close() error {
	if s.closed && s.target.touchy {
		return errors.New("closed twice")
	}
	s.closed = true
	return s.Sequence.Close()
}

// shiftLogits adds by to the logits of the steps that when selects.
func shiftLogits(by float32, when func(batch steps, step speculative.Step) bool) func(steps, results) results {
	return func(batch steps, out results) results {
		for i, result := range out {
			if rows, ok := result.Logits.(speculative.HostRows); ok && when(batch, batch[i]) {
				for j := range rows.Values {
					rows.Values[j] += by
				}
			}
		}
		return out
	}
}

type pickedRows struct {
	speculative.Rows
	picks []int
}

func (p pickedRows) Picked(row int) int { return p.picks[row] }

// answerPicks applies each rule, as change leaves it, in batches of up to limit steps.
func answerPicks(limit int, change func(*speculative.PickRule)) func(steps, results) results {
	return func(batch steps, out results) results {
		for i, result := range out {
			rows, ok := result.Logits.(speculative.HostRows)
			if !ok || len(batch) > limit {
				continue
			}
			picks := make([]int, len(batch[i].Picks))
			for row, rule := range batch[i].Picks {
				change(&rule)
				picks[row], out[i].Err = rule.Pick(rows.Values[row*rows.Cols:][:rows.Cols])
			}
			out[i].Logits = pickedRows{rows, picks}
		}
		return out
	}
}

func keepRule(*speculative.PickRule) {}

func oneToken(_ steps, step speculative.Step) bool { return len(step.Tokens) == 1 }
func inexact(info *speculative.TargetInfo)         { info.BitExact = false }

func TestCheckTargetPassesSoundTargets(t *testing.T) {
	for name, target := range map[string]*faultyTarget{
		"default":           {},
		"smallest":          {Target: spectest.Target{Vocabulary: 2, MaxContext: 40}},
		"picks":             {after: answerPicks(4, keepRule)},
		"declared rounding": {info: inexact, after: shiftLogits(1e-3, oneToken)},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, spectest.CheckTarget(t.Context(), target))
			assert.Zero(t, target.OpenSequences())
			assert.Less(t, target.tokens, 450)
		})
	}
}

func TestCheckTargetFindsFaults(t *testing.T) {
	for _, test := range []struct {
		name, want string
		target     faultyTarget
	}{
		{"a kernel for one row", "chains: logits", faultyTarget{after: shiftLogits(1e-6, oneToken)}},
		{"more than rounding", "chains: logits", faultyTarget{info: inexact, after: shiftLogits(0.2, oneToken)}},
		{"a kernel for batches", "batches: logits", faultyTarget{
			after: shiftLogits(1e-6, func(batch steps, _ speculative.Step) bool { return len(batch) > 1 }),
		}},
		{"logits for every token", "chains: got 5 rows", faultyTarget{before: func(s *speculative.Step) { s.Outputs = len(s.Tokens) }}},
		{"earlier steps unseen", "extending tentative tokens: ", faultyTarget{before: func(s *speculative.Step) {
			if len(s.Parents) > 0 {
				s.Parents = slices.Concat([]int{speculative.Root}, s.Parents[1:])
			}
		}}},
		{"branches see each other", "trees: logits", faultyTarget{before: func(s *speculative.Step) {
			if len(s.Parents) > 0 {
				s.Parents = speculative.Chain(s.Parents[0], len(s.Parents))
			}
		}}},
		{"empty commits ignored", "partial and empty commits:", faultyTarget{commit: func(seq speculative.Sequence, path []int) error {
			if len(path) == 0 {
				return nil
			}
			return seq.Commit(context.Background(), path)
		}}},
		{"commit only truncates", "bad commits: path [1]", faultyTarget{commit: func(seq speculative.Sequence, path []int) error {
			return seq.Commit(context.Background(), speculative.Chain(0, len(path)))
		}}},
		{"tokens unchecked", "a negative token: the step did not fail", faultyTarget{before: func(s *speculative.Step) {
			for i := range s.Tokens {
				s.Tokens[i] = max(s.Tokens[i], 0)
			}
		}}},
		{"one fault fails all", "a good step in the same batch failed", faultyTarget{after: func(_ steps, out results) results {
			out[len(out)-1].Err = out[0].Err
			return out
		}}},
		{"other noise", "picks: the pick for", faultyTarget{after: answerPicks(4, func(r *speculative.PickRule) { r.Key++ })}},
		{"temperature ignored", "picks: the pick for", faultyTarget{after: answerPicks(4, func(r *speculative.PickRule) { r.Temperature = 1 })}},
		{"top-k ignored", "picks: the pick for", faultyTarget{after: answerPicks(4, func(r *speculative.PickRule) { r.TopK = 0 })}},
		{"top-p ignored", "picks: the pick for", faultyTarget{after: answerPicks(4, func(r *speculative.PickRule) { r.TopP = 0 })}},
		{"min-p ignored", "picks: the pick for", faultyTarget{after: answerPicks(4, func(r *speculative.PickRule) { r.MinP = 0 })}},
		{"picks only when alone", "batches: the target answers", faultyTarget{after: answerPicks(1, keepRule)}},
		{"a lost result", "3 steps gave 1 results", faultyTarget{after: func(_ steps, out results) results { return out[:1] }}},
		{"a panic", "a step with no tokens: panic", faultyTarget{before: func(s *speculative.Step) { s.Tokens[0] += 0 }}},
		{"undeclared trees", "an undeclared tree", faultyTarget{info: func(i *speculative.TargetInfo) { i.Trees = false }}},
		{"undeclared reuse", "without the PrefixReuse", faultyTarget{info: func(i *speculative.TargetInfo) { i.PrefixReuse = false }}},
		{"undeclared taps", "tap 0 does not exist", faultyTarget{info: func(i *speculative.TargetInfo) { i.HiddenSize = 0 }}},
		{"a context too long", "context limit: the step did not fail", faultyTarget{info: func(i *speculative.TargetInfo) { i.MaxContext-- }}},
		{"a context too short", "context limit: 65 tokens do not fit", faultyTarget{
			Target: spectest.Target{MaxContext: 64}, info: func(i *speculative.TargetInfo) { i.MaxContext++ },
		}},
		{"taps name outputs", "not the embedding", faultyTarget{open: func(o *speculative.SequenceOptions) {
			for i := range o.Taps {
				o.Taps[i] = min(o.Taps[i]+1, 3)
			}
		}}},
		{"taps reversed", "hidden states: ", faultyTarget{open: func(o *speculative.SequenceOptions) { slices.Reverse(o.Taps) }}},
		{"reuse past the limit", "reused with a limit of 9", faultyTarget{open: func(o *speculative.SequenceOptions) { o.MaxReused *= 2 }}},
		{"reuse across keys", "another cache key", faultyTarget{open: func(o *speculative.SequenceOptions) { o.CacheKey = "" }}},
		{"reuse of what is not there", "prefix reuse: ", faultyTarget{reusing: func(_ int, o speculative.SequenceOptions) int { return o.MaxReused }}},
		{"cancellation ignored", "cancellation: ", faultyTarget{deaf: true}},
		{"a second Close fails", "closing: closed twice", faultyTarget{touchy: true}},
	} {
		t.Run(test.name, func(t *testing.T) {
			require.ErrorContains(t, spectest.CheckTarget(t.Context(), &test.target), test.want)
			assert.Zero(t, test.target.OpenSequences())
		})
	}
}

func TestCheckTargetReportsManyFaults(t *testing.T) {
	err := spectest.CheckTarget(t.Context(), &faultyTarget{deaf: true, after: shiftLogits(1, oneToken)})
	assert.ErrorContains(t, err, "chains: ")
	assert.ErrorContains(t, err, "cancellation: ")
}

func TestChecksRefuseWhatTheyCannotCheck(t *testing.T) {
	ctx, small, draft := t.Context(), &spectest.Target{MaxContext: 8}, spectest.Random{Vocabulary: 100}
	assert.Error(t, spectest.CheckTarget(ctx, nil))
	assert.Error(t, spectest.CheckDraft(ctx, nil, small))
	assert.Error(t, spectest.CheckVerifier(ctx, nil))
	assert.ErrorContains(t, spectest.CheckTarget(ctx, small), "the check needs")
	assert.ErrorContains(t, spectest.CheckDraft(ctx, draft, small), "the check needs")

	ctx, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, spectest.CheckTarget(ctx, &spectest.Target{}), context.Canceled)
	assert.ErrorIs(t, spectest.CheckDraft(ctx, draft, &spectest.Target{}), context.Canceled)
	assert.ErrorIs(t, spectest.CheckVerifier(ctx, speculative.Gumbel{}), context.Canceled)
}

func TestFinalTapsAreChecked(t *testing.T) {
	require.NoError(t, spectest.CheckTarget(t.Context(), &spectest.Target{FinalTaps: true}))
	for _, has := range []bool{true, false} {
		wrong := &faultyTarget{Target: spectest.Target{FinalTaps: has}, info: func(info *speculative.TargetInfo) { info.FinalTaps = !has }}
		require.ErrorContains(t, spectest.CheckTarget(t.Context(), wrong), "tap 4")
	}
}
