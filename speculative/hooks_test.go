package speculative_test

import (
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

var errBroken = errors.New("broken")

// fail returns errBroken if call is the one that breaks.
func fail(breaks, call string) error {
	if breaks == call {
		return errBroken
	}
	return nil
}

// A hookedTarget is the default fake with ways to watch it and to break it.
type hookedTarget struct {
	spectest.Target
	after  func([]speculative.Step, []speculative.Result)
	page   int // reuse is rounded down to this
	breaks string
}

type hookedSequence struct {
	speculative.Sequence
	breaks string
}

func (h *hookedTarget) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	if h.breaks == "Open" || h.breaks == "nil sequence" {
		return nil, 0, fail(h.breaks, "Open")
	}
	opts.MaxReused -= opts.MaxReused % max(h.page, 1)
	seq, reused, err := h.Target.Open(ctx, opts)
	if h.breaks == "reuse" {
		reused = len(opts.Prompt)
	}
	return hookedSequence{seq, h.breaks}, reused, err
}

func (h *hookedTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	if h.breaks == "results" {
		return nil
	}
	steps = slices.Clone(steps)
	for i := range steps {
		steps[i].Sequence = steps[i].Sequence.(hookedSequence).Sequence
	}
	results := h.Target.Forward(ctx, steps)
	if h.after != nil {
		h.after(steps, results)
	}
	return results
}

func (s hookedSequence) Commit(ctx context.Context, path []int) error {
	return errors.Join(s.Sequence.Commit(ctx, path), fail(s.breaks, "Commit"))
}

func (s hookedSequence) Close() error {
	return errors.Join(s.Sequence.Close(), fail(s.breaks, "Close"))
}

// A hookedDraft adds the same to a draft that keeps no state.
type hookedDraft struct {
	speculative.Draft
	info   speculative.DraftInfo
	after  func([]speculative.Proposal)
	keeps  func(limit int) int
	breaks string

	open int
	seen []observed
}

type observed struct {
	tokens  []int
	next    int
	prefill bool
	hidden  []float32
}

type hookedDraftSequence struct{ *hookedDraft }

func (h *hookedDraft) Info() speculative.DraftInfo { return h.info }

func (h *hookedDraft) Open(_ context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	if h.breaks == "Open" || h.breaks == "nil sequence" {
		return nil, 0, fail(h.breaks, "Open")
	}
	if h.open++; h.keeps != nil {
		return hookedDraftSequence{h}, h.keeps(opts.MaxReused), nil
	}
	return hookedDraftSequence{h}, opts.MaxReused, nil
}

func (h *hookedDraft) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if h.breaks == "proposals" {
		return nil
	}
	proposals := h.Draft.Propose(ctx, queries)
	if h.after != nil {
		h.after(proposals)
	}
	return proposals
}

func (s hookedDraftSequence) Observe(ctx context.Context, seen speculative.Observation) error {
	var hidden []float32
	for i := 0; seen.Hidden != nil && i < len(seen.HiddenRows); i++ {
		row := make([]float32, len(s.info.Taps)*s.info.HiddenSize)
		if err := seen.Hidden.Read(ctx, seen.HiddenRows[i], row); err != nil {
			return err
		}
		hidden = append(hidden, row...)
	}
	s.seen = append(s.seen, observed{slices.Clone(seen.Tokens), seen.Next, seen.Prefill, hidden})
	return fail(s.breaks, "Observe")
}

func (s hookedDraftSequence) Close() error {
	s.open--
	return fail(s.breaks, "Close")
}
