package engine_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func TestEveryKindOfDraftLeavesTheOutputAlone(t *testing.T) {
	type oracle struct{ Prompt, Tokens []int }
	want := fixture.JSON[struct{ Cases []oracle }](t, fixture.Path("llama", "expected.json")).Cases[0]
	prompt, req := slices.Concat(want.Prompt, want.Tokens[:9], want.Prompt), engine.Request{MaxTokens: 200, IgnoreEnd: true, Logprobs: true}
	plainEngine := open(t, fixture.Path("llama"), engine.Options{Draft: engine.DraftNone, CacheType: quant.F32})
	require.Equal(t, want.Tokens, succeed(t, plainEngine.GenerateTokens(t.Context(), want.Prompt, req)).tokens[:len(want.Tokens)])
	plain := succeed(t, plainEngine.GenerateTokens(t.Context(), prompt, req))
	require.Zero(t, plain.summary.Stats.Drafted)

	for description, opts := range map[string]engine.Options{
		"suffix": {},
		"custom": {CustomDraft: spectest.Random{Vocabulary: 320, Branch: true}},
		"qwen2":  {Draft: fixture.Path("qwen2"), Backend: fixture.CPU(t, cpu.Options{Threads: 3})},
		"[2 4 6] (as config.json lists [1 3 5], taken to be layer outputs": {Draft: fixture.Path("eagle3-mla"), PrefillChunk: 4},
		"[0 1 7] (as asked)":                       {Draft: fixture.Path("eagle31-speculators"), Taps: []int{0, 1, 7}},
		"Llama head; taps the inputs of layers [2": {Draft: fixture.Path("eagle3-llama"), DraftQuantize: quant.None},
	} {
		opts.CacheType, opts.DraftTokens = quant.F32, 3
		e := open(t, fixture.Path("llama"), opts)
		require.Contains(t, e.Info().Draft, description)
		got := succeed(t, e.GenerateTokens(t.Context(), prompt, req))
		require.Equal(t, plain.tokens, got.tokens)
		require.Equal(t, plain.logprobs, got.logprobs)
		require.Positive(t, got.summary.Stats.Drafted, description)
	}
}

func TestOnlyACollapsedDraftWarns(t *testing.T) {
	for draft, warns := range map[string]bool{"eagle31-mla": true, "llama": false} {
		var log bytes.Buffer
		e := open(t, fixture.Path("llama"), engine.Options{Draft: fixture.Path(draft), DraftTokens: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for first := range 6 {
			succeed(t, e.GenerateTokens(t.Context(), []int{first}, engine.Request{MaxTokens: 20, IgnoreEnd: true}))
		}
		require.Equal(t, warns, bytes.Contains(log.Bytes(), []byte("collapsed")), log.String())
	}
}

func TestCacheSizeCountsTheDraft(t *testing.T) {
	const targetTokenBytes, draftTokenBytes = 8 * 2 * 2 * 16 * 2, (32 + 8) * 2
	opts := engine.Options{CacheSize: 64 * targetTokenBytes}
	require.Equal(t, 64, open(t, fixture.Path("llama"), opts).Info().MaxContext)
	opts.Draft = fixture.Path("eagle31-mla")
	e := open(t, fixture.Path("llama"), opts)
	got := succeed(t, e.GenerateTokens(t.Context(), []int{1, 3}, engine.Request{IgnoreEnd: true}))
	require.Len(t, got.tokens, 30)
	require.Equal(t, speculative.FinishLength, got.summary.FinishReason)
	opts.CacheSize += 64 * draftTokenBytes
	require.Equal(t, 64, open(t, fixture.Path("llama"), opts).Info().MaxContext)
}

func TestVocabulariesMayDifferUnderOneTokenizer(t *testing.T) {
	model, small := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns"), addTokenizer(t, fixture.Copy(t, "llama-bias"), "unknowns")
	fixture.EditJSON(t, small, "tokenizer.json", nil) // other bytes, the same meaning
	e := open(t, model, engine.Options{Draft: small, DraftTokens: 2})
	require.Positive(t, succeed(t, e.GenerateTokens(t.Context(), []int{300}, engine.Request{MaxTokens: 9, IgnoreEnd: true})).summary.Stats.Drafted)

	_, err := engine.Open(t.Context(), model, engine.Options{Draft: addTokenizer(t, small, "smollm2")})
	require.ErrorIs(t, err, speculative.ErrMismatch)
	require.ErrorContains(t, err, "tokenizers differ")
}

func TestBadOptionsAreRefused(t *testing.T) {
	for cause, opts := range map[string]engine.Options{
		"vocabulary of 101":       {Draft: fixture.Path("llama-bias")},
		"only for an EAGLE head":  {Taps: []int{1, 2, 3}},
		"their stream":            {TapStream: "prefix"},
		"there is no draft":       {Draft: engine.DraftNone, DraftTokens: 2},
		"there is a custom draft": {Draft: engine.DraftSuffix, CustomDraft: spectest.Script{}},
		"threads is -1":           {Threads: -1},
		"one page of 32 tokens":   {CacheSize: 100},
		"target allows up to 512": {MaxContext: 513},
	} {
		_, err := engine.Open(t.Context(), fixture.Path("llama"), opts)
		require.ErrorContains(t, err, cause)
	}
	for _, opts := range []engine.Options{{Quantize: "int3"}, {DraftQuantize: "int3"}, {CacheType: "int3"}, {Arithmetic: "int3"}} {
		opts.Hub = engine.HubOptions{Offline: true, CacheDir: t.TempDir()}
		_, err := engine.Open(t.Context(), "not/fetched", opts)
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestAModelWithoutATemplateStillGenerates(t *testing.T) {
	dir := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{% include 'x' %}"), 0o644))
	e := open(t, dir, engine.Options{})
	succeed(t, e.Generate(t.Context(), "the", engine.Request{MaxTokens: 2}))
	require.ErrorContains(t, failure(t, e.Chat(t.Context(), nil, engine.Request{})), `"include" is not supported`)
}

func TestAFileReplacesTheChatTemplate(t *testing.T) {
	dir, file := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns"), filepath.Join(t.TempDir(), "own.jinja")
	require.NoError(t, os.WriteFile(file, []byte("the {{ messages[0].content }}"), 0o644))
	e := open(t, dir, engine.Options{ChatTemplate: file})
	prompt, err := e.ChatPrompt(t.Context(), hello, chat.TemplateOptions{})
	require.NoError(t, err)
	want, err := loadTokenizer(t, "unknowns").EncodeBare("the Hello")
	require.NoError(t, err)
	require.Equal(t, want, prompt.Tokens())

	require.NoError(t, os.WriteFile(file, []byte("{% include 'x' %}"), 0o644))
	for want, c := range map[string]struct{ model, file string }{
		`own.jinja, `: {dir, file}, "own.jinja2": {dir, file + "2"}, "has no tokenizer": {fixture.Path("llama"), file},
	} {
		_, err := engine.Open(t.Context(), c.model, engine.Options{ChatTemplate: c.file})
		require.ErrorIs(t, err, speculative.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
}
