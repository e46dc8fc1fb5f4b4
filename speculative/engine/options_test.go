package engine_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A spy is a backend that notes what an engine asks of it.
type spy struct {
	backend.Backend
	packed      int
	caches      []quant.Format
	frequencies []float32 // the second of each table
	widestPass  int
}

func (s *spy) Load(m quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if opts.Quantize == quant.Int8 && m.Rows > 1 {
		s.packed++
	}
	return s.Backend.Load(m, opts)
}

func (s *spy) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	s.caches = append(s.caches, layout.Format)
	return s.Backend.NewCache(layout)
}

func (s *spy) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	s.frequencies = append(s.frequencies, table.Frequencies[1])
	return s.Backend.NewRotary(table)
}

func (s *spy) Plan(batch backend.Batch) backend.Plan {
	s.widestPass = max(s.widestPass, batch[0].New)
	return s.Backend.Plan(batch)
}

func TestOptionsReachTheBackend(t *testing.T) {
	watch := func(opts engine.Options) *spy {
		s := &spy{Backend: fixture.CPU(t, cpu.Options{})}
		opts.Backend = s
		succeed(t, open(t, fixture.Path("qwen3"), opts).GenerateTokens(t.Context(), make([]int, 20), engine.Request{MaxTokens: 1}))
		return s
	}
	const perLayer = 7
	require.Zero(t, watch(engine.Options{}).packed)
	require.Equal(t, 8*perLayer+1, watch(engine.Options{Quantize: quant.Int8}).packed)
	for draft, matrices := range map[string]int{"eagle3-llama": perLayer + 2, "qwen2": 2*perLayer + 1} {
		require.Equal(t, matrices, watch(engine.Options{Draft: fixture.Path(draft)}).packed)
		s := watch(engine.Options{Draft: fixture.Path(draft), DraftQuantize: quant.None, CacheType: quant.BF16, PrefillChunk: 6})
		require.Zero(t, s.packed)
		require.Equal(t, []quant.Format{quant.BF16, quant.BF16}, s.caches)
		require.Equal(t, 6, s.widestPass)
	}
	// In heads of 32, the second frequency is the 16th root of 1/theta.
	require.InDelta(t, 0.5, watch(engine.Options{Draft: fixture.Path("eagle3-llama"), RopeTheta: 1 << 16}).frequencies[1], 1e-7)
	require.Contains(t, open(t, fixture.Path("qwen3"), engine.Options{Threads: 5}).Info().Backend, "threads: 5")
}

type alwaysSeven struct{ speculative.Gumbel }

func (alwaysSeven) Verify(context.Context, speculative.Proposal, *speculative.Scores) (speculative.Verdict, error) {
	return speculative.Verdict{Next: 7}, nil
}

func TestOptionsReachTheDecoder(t *testing.T) {
	e := open(t, fixture.Path("llama"), engine.Options{Draft: fixture.Path("qwen2"), DraftTokens: 2, Verifier: alwaysSeven{}})
	got := succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 4}))
	require.Equal(t, []int{7, 7, 7, 7}, got.tokens)
	require.Equal(t, 2+1, got.summary.Stats.Drafted)
	require.Zero(t, succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 4, NoDraft: true})).summary.Stats.Drafted)
	for delta, err := range e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 1, TopLogprobs: 3}) {
		require.NoError(t, err)
		require.Len(t, delta.Tokens[0].Top, 3)
	}
}

func TestTemplateVariablesReachThePrompt(t *testing.T) {
	dir := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{{ messages[0].content }}{% if closed %}</s>{% endif %}"), 0o644))
	e := open(t, dir, engine.Options{})
	prompt := func(closed bool) []int {
		req := engine.Request{MaxTokens: 1, Template: chat.TemplateOptions{Variables: map[string]any{"closed": closed}}}
		return succeed(t, e.Chat(t.Context(), []chat.Message{{Role: "user", Content: "the"}}, req)).summary.Prompt
	}
	require.Equal(t, append(prompt(false), 2), prompt(true))
}

func TestAnUnsupportedTokenizerLeavesTokenIDs(t *testing.T) {
	dir := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns")
	fixture.EditJSON(t, dir, "tokenizer.json", map[string]any{"normalizer": map[string]any{"type": "Nmt"}})
	e := open(t, dir, engine.Options{})
	succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 1}))
	require.ErrorIs(t, failure(t, e.Generate(t.Context(), "the", engine.Request{})), errors.ErrUnsupported)
}

func TestEnginesMayShareABackend(t *testing.T) {
	shared := fixture.CPU(t, cpu.Options{})
	answer := func(model string, b backend.Backend) []float64 {
		e := open(t, fixture.Path(model), engine.Options{Backend: b, Draft: fixture.Path("eagle31-mla"), DraftTokens: 2})
		defer func() { assert.NoError(t, e.Close()) }()
		got, err := collect(t, e.GenerateTokens(t.Context(), []int{9}, engine.Request{MaxTokens: 60, IgnoreEnd: true, Logprobs: true}))
		assert.NoError(t, err)
		return got.logprobs
	}
	want := map[string][]float64{"llama": answer("llama", nil), "qwen3": answer("qwen3", nil)}
	var users sync.WaitGroup
	for _, model := range slices.Repeat([]string{"llama", "qwen3"}, 2) {
		users.Go(func() { assert.Equal(t, want[model], answer(model, shared)) })
	}
	users.Wait()
}

func TestNothingOutlivesCloseOrAFailedOpen(t *testing.T) {
	model, head := fixture.Copy(t, "llama"), fixture.Copy(t, "eagle31-mla")
	requireMapped := func(t *testing.T, want bool) {
		if runtime.GOOS == "linux" {
			mappings, err := os.ReadFile("/proc/self/maps")
			require.NoError(t, err)
			require.Equal(t, want, bytes.Contains(mappings, []byte(model)))
			require.Equal(t, want, bytes.Contains(mappings, []byte(head)))
		}
	}
	e, err := engine.Open(t.Context(), model, engine.Options{Draft: head})
	require.NoError(t, err)
	requireMapped(t, true)
	require.NoError(t, e.Close())
	requireMapped(t, false)

	_, err = engine.Open(t.Context(), model, engine.Options{Draft: head, MaxContext: 9999})
	require.Error(t, err)
	requireMapped(t, false)
}
