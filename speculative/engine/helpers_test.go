package engine_test

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// tokenizers holds small trained tokenizers, each with a template.
const tokenizers = "../chat/testdata"

type reply struct {
	text     string
	deltas   int
	tokens   []int
	logprobs []float64
	summary  *engine.Summary
}

// collect also holds every stream to its contract.
func collect(t *testing.T, deltas iter.Seq2[engine.Delta, error]) (r reply, failure error) {
	t.Helper()
	for delta, err := range deltas {
		require.True(t, r.summary == nil && failure == nil, "something followed the end")
		require.True(t, utf8.ValidString(delta.Text), "%q", delta.Text)
		r.text, r.deltas, r.summary, failure = r.text+delta.Text, r.deltas+1, delta.Summary, err
		for _, token := range delta.Tokens {
			r.tokens, r.logprobs = append(r.tokens, token.ID), append(r.logprobs, token.Logprob)
		}
	}
	require.NotEqual(t, r.summary == nil, failure == nil, "a stream ends in a summary or an error")
	return r, failure
}

func succeed(t *testing.T, deltas iter.Seq2[engine.Delta, error]) reply {
	t.Helper()
	r, err := collect(t, deltas)
	require.NoError(t, err)
	return r
}

func failure(t *testing.T, deltas iter.Seq2[engine.Delta, error]) error {
	t.Helper()
	_, err := collect(t, deltas)
	return err
}

func open(t *testing.T, model string, opts engine.Options) *engine.Engine {
	t.Helper()
	e, err := engine.Open(t.Context(), model, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func addTokenizer(t *testing.T, dir, name string) string {
	for _, file := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		text, err := os.ReadFile(filepath.Join(tokenizers, name, file))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), text, 0o644))
	}
	return dir
}

// A reciter is a runtime that says its text, whatever it is given.
type reciter struct {
	text               []int
	vocabulary, length int
}

func (r *reciter) Append(_ context.Context, tokens []int, outputs int) ([]float32, error) {
	r.length += len(tokens)
	logits := make([]float32, outputs*r.vocabulary)
	for row := range outputs {
		logits[row*r.vocabulary+r.text[(r.length-outputs+row+1)%len(r.text)]] = 100
	}
	return logits, nil
}

func (r *reciter) Truncate(_ context.Context, length int) error { r.length = length; return nil }
func (r *reciter) Close() error                                 { return nil }

func loadTokenizer(t *testing.T, name string) *chat.Tokenizer {
	tokenizer, err := chat.LoadTokenizer(filepath.Join(tokenizers, name))
	require.NoError(t, err)
	return tokenizer
}

func encode(t *testing.T, tokenizer *chat.Tokenizer, text string) []int {
	ids, err := tokenizer.Encode(text)
	require.NoError(t, err)
	return ids
}

// reciting returns an engine that continues any prefix of text, with a perfect draft of that depth.
func reciting(t *testing.T, tokenizer *chat.Tokenizer, text []int, depth int, adjust ...func(*engine.Config)) *engine.Engine {
	config := engine.Config{Tokenizer: tokenizer, Defaults: engine.Defaults{EndTokens: tokenizer.EndTokens()}}
	if depth > 0 {
		config.Decoder = speculative.Options{Draft: spectest.Script{Texts: [][]int{text}}, DraftTokens: depth}
	}
	for _, f := range adjust {
		f(&config)
	}
	e, err := engine.New(speculative.SessionTarget{
		Vocabulary: tokenizer.Vocabulary(), MaxContext: 256, BitExact: true,
		NewSession: func(context.Context) (speculative.Session, error) {
			return &reciter{text: text, vocabulary: tokenizer.Vocabulary()}, nil
		},
	}, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}
