package engine_test

import (
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func TestPartsThatWereNotSetUpAreErrors(t *testing.T) {
	refusal := func(deltas iter.Seq2[engine.Delta, error]) error {
		for _, err := range deltas {
			return err
		}
		return nil
	}
	var zero engine.Engine
	for _, err := range []error{
		refusal(zero.GenerateTokens(t.Context(), []int{1}, engine.Request{})), refusal(zero.Chat(t.Context(), nil, engine.Request{})),
		zero.Err(), zero.Close(), (*engine.Engine)(nil).Close(),
	} {
		require.ErrorContains(t, err, "did not come from Open or New")
	}
	require.Zero(t, zero.Metrics())
	_, err := new(chat.Tokenizer).Encode("Hello")
	require.ErrorContains(t, err, "did not come from LoadTokenizer")

	const dir = "../chat/testdata/smollm2"
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	template, err := chat.LoadTemplate(dir, tokenizer)
	require.NoError(t, err)
	target := &spectest.Target{Vocabulary: tokenizer.Vocabulary()}
	_, err = engine.New(target, engine.Config{Template: template})
	require.ErrorContains(t, err, "a Template but no Tokenizer")
	for want, template := range map[string]*chat.Template{"has no chat template": nil, "did not come from LoadTemplate": {}, "message 0 has no role": template} {
		e, err := engine.New(target, engine.Config{Tokenizer: tokenizer, Template: template})
		require.NoError(t, err)
		err = refusal(e.Chat(t.Context(), []chat.Message{{Content: "Hello"}}, engine.Request{}))
		require.ErrorIs(t, err, speculative.ErrInvalid)
		require.ErrorContains(t, err, want)
		require.NoError(t, e.Close())
	}
}

// A selfNamingDraft is its queue's owner, though values of its type cannot be compared.
type selfNamingDraft struct{ speculative.DraftFunc }

func (d selfNamingDraft) Info() speculative.DraftInfo {
	return speculative.DraftInfo{Queue: speculative.Queue{Device: "card", Owner: d}}
}

func TestAQueuesOwnerNeedNotBeComparable(t *testing.T) {
	e, err := engine.New(&spectest.Target{Vocabulary: 8}, engine.Config{Decoder: speculative.Options{Draft: selfNamingDraft{}}})
	require.NoError(t, err)
	require.NoError(t, e.Close())
}
