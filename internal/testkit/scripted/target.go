package scripted

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/eaglet/eaglet/speculative"
)

// A target runs a model's script. With prefix reuse, it keeps the text of every closed sequence.
type target struct {
	speculative.SessionTarget
	model       *Model
	prefixReuse bool

	mu   sync.Mutex
	kept map[string][][]int // by cache key
}

func newTarget(m *Model) *target {
	return &target{
		SessionTarget: speculative.SessionTarget{Vocabulary: m.Tokenizer.Vocabulary(), MaxContext: m.MaxContext, BitExact: true},
		model:         m, prefixReuse: m.PrefixReuse, kept: map[string][][]int{},
	}
}

// Target returns the model for an engine with other options than those of [Model.Engine].
func (m *Model) Target() speculative.Target { return newTarget(m) }

func (t *target) Info() speculative.TargetInfo {
	info := t.SessionTarget.Info()
	info.PrefixReuse = t.prefixReuse
	if t.model.Vision {
		info.Vision = vision{}
	}
	return info
}

type vision struct{}

func (vision) Token() int                   { return 256 + len(markers) - 1 }
func (vision) Tokens(width, height int) int { return (width*height + 15) / 16 }

func (t *target) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.Sequence, int, error) {
	reused, sessions := t.longestKept(opts.CacheKey, opts.Prompt[:opts.MaxReused]), t.SessionTarget
	sessions.NewSession = func(context.Context) (speculative.Session, error) {
		t.model.Open.Add(1)
		return &session{target: t, key: opts.CacheKey, text: slices.Clone(opts.Prompt[:reused]), reused: reused}, nil
	}
	sequence, _, err := sessions.Open(ctx, opts)
	return sequence, reused, err
}

func (t *target) longestKept(key string, prompt []int) (longest int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, text := range t.kept[key] {
		n := 0
		for n < min(len(text), len(prompt)) && text[n] == prompt[n] {
			n++
		}
		longest = max(longest, n)
	}
	return longest
}

func (t *target) keep(key string, text []int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept[key] = append(t.kept[key], text)
}

// A session's text begins with the reused tokens, which its caller does not count.
type session struct {
	target *target
	key    string
	text   []int
	reused int
}

func (s *session) Append(ctx context.Context, tokens []int, outputs int) ([]float32, error) {
	model := s.target.model
	if model.BeforePass != nil {
		model.BeforePass(ctx)
	}
	s.text = append(s.text, tokens...)
	width := s.target.Vocabulary
	logits := make([]float32, outputs*width)
	for row := range outputs {
		next := model.next(s.text[:len(s.text)-outputs+row+1])
		if logits[row*width+next] = 30; next == poison {
			logits[row*width+next] = float32(math.NaN())
		}
	}
	return logits, ctx.Err()
}

func (s *session) Truncate(_ context.Context, length int) error {
	s.text = s.text[:s.reused+length]
	return nil
}

func (s *session) Close() error {
	if s.target.prefixReuse {
		s.target.keep(s.key, s.text)
	}
	s.target.model.Open.Add(-1)
	return nil
}
