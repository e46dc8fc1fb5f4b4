package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"runtime/debug"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// A PanicError reports a panic on the engine's goroutine, where the caller could not recover it. A panic in a
// draft, verifier or mask fails only its own request. If a draft panics while it serves several requests at
// once, they all continue without it, and the panic is logged. A panic in the model breaks the engine; see
// [Engine.Err].
type PanicError struct {
	// In names the part that panicked, such as "the draft".
	In string
	// Value is the value that was passed to panic.
	Value any
	// Stack is the stack trace of the panic.
	Stack []byte
}

// Error returns the part and the value, without the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("panic in %s: %v", e.In, e.Value) }

// recoverAs passes a panic to handle as a [PanicError]. It works only if it is deferred directly.
func recoverAs(part string, handle func(error)) {
	if value := recover(); value != nil {
		handle(&PanicError{part, value, debug.Stack()})
	}
}

func into(dst *error) func(error) { return func(err error) { *dst = err } }

func guarded(opts speculative.Options) speculative.Options {
	if opts.Verifier != nil {
		opts.Verifier = guardedVerifier{opts.Verifier}
	}
	if f, ok := opts.Draft.(speculative.DraftFunc); ok { // it gets one query at a time, so a panic fails only that one
		opts.Draft = speculative.DraftFunc(func(ctx context.Context, query speculative.Query) (p speculative.Proposal) {
			defer recoverAs("the draft", into(&p.Err))
			return f(ctx, query)
		})
	} else if opts.Draft != nil {
		opts.Draft = guardedDraft{opts.Draft, cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}
	}
	return opts
}

type guardedVerifier struct{ speculative.Verifier }

func (g guardedVerifier) Verify(ctx context.Context, p speculative.Proposal, target *speculative.Scores) (_ speculative.Verdict, err error) {
	defer recoverAs("the verifier", into(&err))
	return g.Verifier.Verify(ctx, p, target)
}

type guardedDraft struct {
	speculative.Draft
	logger *slog.Logger
}

type guardedSequence struct {
	speculative.DraftSequence
	abandoned bool
	fault     error // a panic in Deferred, for Observe to return
}

// Info makes the wrapper the owner of the draft's queue. That is safe because no method here reads a proposal's
// tokens.
func (g guardedDraft) Info() speculative.DraftInfo {
	info := g.Draft.Info()
	if reflect.ValueOf(g.Draft).Comparable() && info.Queue.Owner == g.Draft {
		info.Queue.Owner = g
	}
	return info
}

func (g guardedDraft) Open(ctx context.Context, opts speculative.SequenceOptions) (seq speculative.DraftSequence, reused int, err error) {
	defer recoverAs("the draft", into(&err))
	if seq, reused, err = g.Draft.Open(ctx, opts); seq != nil {
		seq = &guardedSequence{DraftSequence: seq}
	}
	return seq, reused, err
}

// Propose cannot tell which of several queries caused a panic. They all go on without the draft, which changes no output.
func (g guardedDraft) Propose(ctx context.Context, all []speculative.Query) (proposals []speculative.Proposal) {
	proposals = make([]speculative.Proposal, len(all))
	var queries []speculative.Query
	var places []int
	for i, query := range all {
		if s := query.Sequence.(*guardedSequence); !s.abandoned {
			query.Sequence = s.DraftSequence
			queries, places = append(queries, query), append(places, i)
		}
	}
	if len(queries) == 0 {
		return proposals
	}
	defer recoverAs("the draft", func(err error) {
		if len(places) == 1 {
			proposals[places[0]].Err = err
			return
		}
		g.logger.ErrorContext(ctx, "several requests go on without the draft", "requests", len(places), "cause", err)
		for _, i := range places {
			all[i].Sequence.(*guardedSequence).abandoned = true
		}
	})
	answers := g.Draft.Propose(ctx, slices.Clip(queries))
	if len(answers) != len(queries) {
		return answers[:0] // the decoder reports the wrong count
	}
	for n, i := range places {
		proposals[i] = answers[n]
	}
	return proposals
}

func (s *guardedSequence) Observe(ctx context.Context, seen speculative.Observation) (err error) {
	if s.abandoned || s.fault != nil {
		return s.fault
	}
	defer recoverAs("the draft", into(&err))
	return s.DraftSequence.Observe(ctx, seen)
}

func (s *guardedSequence) Deferred() int {
	lazy, ok := s.DraftSequence.(speculative.LazySequence)
	if !ok || s.abandoned {
		return 0
	}
	defer recoverAs("the draft", func(err error) { s.fault = err })
	return lazy.Deferred()
}

func (s *guardedSequence) Close() (err error) {
	defer recoverAs("the draft", into(&err))
	return s.DraftSequence.Close()
}

// A guardedMask stops using its mask after a panic, and fails the next Apply.
type guardedMask struct {
	mask speculative.Mask
	err  error
}

func (g *guardedMask) use(call func()) {
	if g.err == nil {
		defer recoverAs("the mask", into(&g.err))
		call()
	}
}

func (g *guardedMask) Apply(bias []float32) (err error) {
	g.use(func() { err = g.mask.Apply(bias) })
	return cmp.Or(g.err, err)
}

func (g *guardedMask) Accept(token int) (allowed bool) {
	g.use(func() { allowed = g.mask.Accept(token) })
	return allowed || g.err != nil
}

func (g *guardedMask) Rewind(count int) { g.use(func() { g.mask.Rewind(count) }) }

// A guardedGrammar is a guardedMask that is also a [speculative.GrammarMask].
type guardedGrammar struct {
	*guardedMask
	grammar speculative.GrammarMask
}

func guardMask(mask speculative.Mask) speculative.Mask {
	if grammar, ok := mask.(speculative.GrammarMask); ok {
		return guardedGrammar{&guardedMask{mask: mask}, grammar}
	}
	return &guardedMask{mask: mask}
}

// Accept returns false after a panic, so that the decoder calls Allowed, which reports it.
func (g guardedGrammar) Accept(token int) bool { return g.guardedMask.Accept(token) && g.err == nil }

func (g guardedGrammar) Allowed() (allowed []uint64, err error) {
	g.use(func() { allowed, err = g.grammar.Allowed() })
	return allowed, cmp.Or(g.err, err)
}

func (g guardedGrammar) Loose() (loose bool) {
	g.use(func() { loose = g.grammar.Loose() })
	return loose
}

func (g guardedGrammar) Expected(most int) (tokens []int) {
	g.use(func() { tokens = g.grammar.Expected(most) })
	return tokens
}
