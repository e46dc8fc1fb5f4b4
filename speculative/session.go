package speculative

import (
	"context"
	"errors"
)

// A Session is one text in a runtime that can append tokens and take them back.
type Session interface {
	// Append runs tokens. It returns a row of logits for each of the last outputs tokens, which may be 0, one row
	// after another. Each row scores the token that follows. The rows must stay valid until this session's next
	// Append.
	Append(ctx context.Context, tokens []int, outputs int) ([]float32, error)
	// Truncate keeps the first length tokens and forgets the rest. The length may equal the current one.
	Truncate(ctx context.Context, length int) error
	// Close is called once.
	Close() error
}

// SessionTarget adapts another runtime to [Target]. The runtime needs to know nothing of batches, trees or commits.
type SessionTarget struct {
	// Vocabulary and MaxContext are as in [TargetInfo].
	Vocabulary, MaxContext int
	// BitExact is as in [TargetInfo].
	BitExact bool
	// NewSession starts an empty text. Several may be open at once.
	NewSession func(ctx context.Context) (Session, error)
}

// Info implements [Target].
func (t SessionTarget) Info() TargetInfo {
	return TargetInfo{Vocabulary: t.Vocabulary, MaxContext: t.MaxContext, BitExact: t.BitExact}
}

// Open implements [Target].
func (t SessionTarget) Open(ctx context.Context, opts SequenceOptions) (Sequence, int, error) {
	if len(opts.Taps) > 0 {
		return nil, 0, invalidf("a SessionTarget has no hidden states to tap")
	}
	if t.NewSession == nil {
		return nil, 0, invalidf("the SessionTarget has no NewSession")
	}
	session, err := t.NewSession(ctx)
	if err != nil {
		return nil, 0, err
	}
	if session == nil {
		return nil, 0, invalidf("NewSession returned no session and no error")
	}
	return &sessionSequence{session: session}, 0, nil
}

// Forward implements [Target], one sequence at a time.
func (t SessionTarget) Forward(ctx context.Context, steps []Step) []Result {
	results := make([]Result, len(steps))
	for i, step := range steps {
		logits, err := t.forward(ctx, step)
		results[i] = Result{Logits: HostRows{Values: logits, Cols: t.Vocabulary}, Err: err}
	}
	return results
}

func (t SessionTarget) forward(ctx context.Context, step Step) ([]float32, error) {
	seq, ok := step.Sequence.(*sessionSequence)
	if !ok || seq.session == nil {
		return nil, invalidf("the sequence is closed or belongs to another target")
	}
	if err := errors.Join(ctx.Err(), step.Check(t.Info(), seq.committed, seq.tentative)); err != nil {
		return nil, err
	}
	seq.tentative += len(step.Tokens)
	logits, err := seq.session.Append(ctx, step.Tokens, step.Outputs)
	if err == nil && len(logits) != step.Outputs*t.Vocabulary {
		return nil, invalidf("Append returned %d logits for %d outputs and a vocabulary of %d", len(logits), step.Outputs, t.Vocabulary)
	}
	return logits, err
}

type sessionSequence struct {
	session              Session
	committed, tentative int
}

func (s *sessionSequence) Commit(ctx context.Context, path []int) error {
	if s.session == nil {
		return invalidf("the sequence is closed")
	}
	if !IsPath(Chain(Root, s.tentative), path) {
		return invalidf("%v is not a path of tentative tokens", path)
	}
	s.committed, s.tentative = s.committed+len(path), 0
	return s.session.Truncate(ctx, s.committed)
}

func (s *sessionSequence) Close() error {
	session := s.session
	if session == nil {
		return nil
	}
	s.session = nil
	return session.Close()
}
