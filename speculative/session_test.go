package speculative_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// A textSession keeps its text, and asks the default fake for logits.
type textSession struct {
	text []int
	open *int
}

func (s *textSession) Append(_ context.Context, tokens []int, outputs int) (logits []float32, _ error) {
	s.text = append(s.text, tokens...)
	for end := len(s.text) - outputs; end < len(s.text); end++ {
		logits = append(logits, new(spectest.Target).Logits(s.text[:end+1])...)
	}
	return logits, nil
}

func (s *textSession) Truncate(_ context.Context, length int) error {
	s.text = s.text[:length]
	return nil
}

func (s *textSession) Close() error {
	*s.open--
	return nil
}

func TestSessionTarget(t *testing.T) {
	open := 0
	target := speculative.SessionTarget{Vocabulary: 100, MaxContext: 64, BitExact: true, NewSession: func(context.Context) (speculative.Session, error) {
		open++
		return &textSession{open: &open}, nil
	}}
	assert.NoError(t, spectest.CheckTarget(t.Context(), target))

	script := rightDraft(t, shortRequest(0))
	script.Spoil, script.Branch = func(position int) bool { return position%3 == 0 }, true
	g := run(t, target, drafting(script, 4), shortRequest(0))
	assert.Equal(t, script.Texts[0][3:64], ids(g))
	assert.Positive(t, g.Stats().Accepted)
	assert.Zero(t, open)
}

func TestSessionTargetWithoutASession(t *testing.T) {
	target := speculative.SessionTarget{Vocabulary: 100, MaxContext: 64}
	assert.ErrorIs(t, failure(t, target, speculative.Options{}), speculative.ErrInvalid)
	target.NewSession = func(context.Context) (speculative.Session, error) { return nil, errBroken }
	assert.ErrorIs(t, failure(t, target, speculative.Options{}), errBroken)
}

func TestHostRows(t *testing.T) {
	rows, row := speculative.HostRows{Values: []float32{1, 2, 3, 4, 5, 6}, Cols: 2}, make([]float32, 2)
	assert.NoError(t, rows.Read(t.Context(), 1, row))
	assert.Equal(t, []float32{3, 4}, row)
	for _, err := range []error{
		rows.Read(t.Context(), -1, row), rows.Read(t.Context(), 3, row), rows.Read(t.Context(), 0, row[:1]),
		speculative.HostRows{}.Read(t.Context(), 0, nil),
	} {
		assert.ErrorIs(t, err, speculative.ErrInvalid)
	}
}
