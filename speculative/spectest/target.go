package spectest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

const (
	fakeLayers, fakeHiddenSize = 4, 8
	rememberedTexts            = 8
)

// Target is a [speculative.Target] without weights. Its logits are hashes of the whole text before them, so any
// mistake in tracking that text changes them all. It supports trees, taps and prefix reuse. It overwrites its rows
// with NaN once they are no longer valid.
//
// The zero value is ready for use. Set the fields before the first call.
type Target struct {
	// Vocabulary defaults to 100 and MaxContext to 512.
	Vocabulary, MaxContext int
	// Seed selects the model.
	Seed uint64
	// Blur shifts each logit, which lies between -4 and 4, by up to that much. A
	// blurred copy of a target stands in for a smaller model of its family.
	Blur float32
	// FinalTaps turns on [speculative.TargetInfo.FinalTaps].
	FinalTaps bool

	open   int
	closed []*sequence // the latest, for prefix reuse
	lent   [][]float32 // the rows of the last pass
}

// Info implements [speculative.Target].
func (t *Target) Info() speculative.TargetInfo {
	return speculative.TargetInfo{
		Vocabulary: cmp.Or(t.Vocabulary, 100), MaxContext: cmp.Or(t.MaxContext, 512),
		Layers: fakeLayers, HiddenSize: fakeHiddenSize, FinalTaps: t.FinalTaps, Trees: true, PrefixReuse: true, BitExact: true,
	}
}

// Logits returns the logits that follow text, without a sequence.
func (t *Target) Logits(text []int) []float32 { return t.appendLogits(nil, hashText(t.Seed, text)) }

// OpenSequences returns the number of sequences that have not been closed.
func (t *Target) OpenSequences() int { return t.open }

func (t *Target) appendLogits(rows []float32, text uint64) []float32 {
	for token := range t.Info().Vocabulary {
		hash := extend(^text, token)
		rows = append(rows, 4*signedUnit(hash)+float32(t.Blur*signedUnit(extend(hash, 0))))
	}
	return rows
}

func (t *Target) appendHidden(rows []float32, taps []int, token int, text uint64) []float32 {
	for _, tap := range taps {
		state := extend(text, -tap)
		if tap == 0 {
			state = extend(t.Seed, token)
		}
		for i := range fakeHiddenSize {
			rows = append(rows, signedUnit(extend(state, i)))
		}
	}
	return rows
}

// Open implements [speculative.Target]. It reuses the texts of the last few closed sequences.
func (t *Target) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	// Only the taps are checked, so that a wrapper can add abilities such as images.
	if err := (speculative.SequenceOptions{Taps: opts.Taps}).Check(t.Info()); err != nil {
		return nil, 0, err
	}
	reused := 0
	for _, earlier := range t.closed {
		if earlier.key == opts.CacheKey {
			reused = max(reused, min(commonPrefix(earlier.committed, opts.Prompt), opts.MaxReused))
		}
	}
	t.open++
	text := slices.Clone(opts.Prompt[:reused])
	return &sequence{target: t, key: opts.CacheKey, taps: slices.Clone(opts.Taps), committed: text, hash: hashText(t.Seed, text)}, reused, nil
}

// Forward implements [speculative.Target].
func (t *Target) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	for _, rows := range t.lent {
		for i := range rows {
			rows[i] = float32(math.NaN())
		}
	}
	t.lent = t.lent[:0]
	results := make([]speculative.Result, len(steps))
	for i, step := range steps {
		results[i] = t.forward(ctx, step)
	}
	return results
}

func (t *Target) forward(ctx context.Context, step speculative.Step) speculative.Result {
	seq, ok := step.Sequence.(*sequence)
	if !ok || seq.target != t {
		return speculative.Result{Err: fmt.Errorf("%w: the sequence is closed or belongs to another target", speculative.ErrInvalid)}
	}
	info := t.Info()
	if err := errors.Join(ctx.Err(), step.Check(info, len(seq.committed), len(seq.tokens))); err != nil {
		return speculative.Result{Err: err}
	}
	logits, hidden := make([]float32, 0, step.Outputs*info.Vocabulary), []float32(nil)
	for i, token := range step.Tokens {
		text := extend(seq.hashAt(step.Parents[i]), token)
		seq.tokens, seq.parents = append(seq.tokens, token), append(seq.parents, step.Parents[i])
		seq.hashes = append(seq.hashes, text)
		hidden = t.appendHidden(hidden, seq.taps, token, text)
		if i >= len(step.Tokens)-step.Outputs {
			logits = t.appendLogits(logits, text)
		}
	}
	t.lent = append(t.lent, logits, hidden)
	result := speculative.Result{Logits: speculative.HostRows{Values: logits, Cols: info.Vocabulary}}
	if len(seq.taps) > 0 {
		result.Hidden = speculative.HostRows{Values: hidden, Cols: len(seq.taps) * fakeHiddenSize}
	}
	return result
}

type sequence struct {
	target    *Target // nil once closed
	key       string
	taps      []int
	committed []int
	hash      uint64 // of committed

	// The tentative tokens, each with the hash of the text that it ends.
	tokens, parents []int
	hashes          []uint64
}

func (s *sequence) hashAt(node int) uint64 {
	if node == speculative.Root {
		return s.hash
	}
	return s.hashes[node]
}

func (s *sequence) Commit(_ context.Context, path []int) error {
	if s.target == nil || !speculative.IsPath(s.parents, path) {
		return fmt.Errorf("%w: %v is not a path of an open sequence's tentative tokens", speculative.ErrInvalid, path)
	}
	for _, node := range path {
		s.committed, s.hash = append(s.committed, s.tokens[node]), s.hashes[node]
	}
	s.tokens, s.parents, s.hashes = s.tokens[:0], s.parents[:0], s.hashes[:0]
	return nil
}

func (s *sequence) Close() error {
	if t := s.target; t != nil {
		s.target = nil
		t.open--
		t.closed = append(t.closed[max(len(t.closed)-rememberedTexts+1, 0):], s)
	}
	return nil
}
