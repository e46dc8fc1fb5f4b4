package engine_test

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func requireOneLine(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		require.ErrorContains(t, err, part)
	}
	require.NotContains(t, err.Error(), "\n")
}

func cut(t *testing.T, path string, keep func(size int64) int64) {
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, keep(info.Size())))
}

func TestDamagedFilesAreNamed(t *testing.T) {
	const shard = "model-00002-of-00003.safetensors"
	damaged := func(file string, damage func(path string)) error {
		dir := addTokenizer(t, fixture.Copy(t, "qwen2"), "unknowns")
		damage(filepath.Join(dir, file))
		_, err := engine.Open(t.Context(), dir, engine.Options{})
		requireOneLine(t, err, file)
		return err
	}
	halve := func(path string) { cut(t, path, func(size int64) int64 { return size / 2 }) }
	remove := func(path string) { require.NoError(t, os.Remove(path)) }
	require.ErrorIs(t, damaged(shard, halve), safetensors.ErrTruncated)
	require.ErrorIs(t, damaged(shard, remove), fs.ErrNotExist)
	require.ErrorIs(t, damaged("config.json", remove), fs.ErrNotExist)
	for _, file := range []string{"config.json", "generation_config.json", "tokenizer.json", "model.safetensors.index.json"} {
		require.Error(t, damaged(file, halve))
	}
	require.ErrorContains(t, damaged(shard, func(path string) {
		pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 99\n"
		require.NoError(t, os.WriteFile(path, []byte(pointer), 0o644))
	}), "LFS")
}

func TestNaNIsTracedToItsTensor(t *testing.T) {
	const name = "model.layers.5.mlp.up_proj.weight"
	spoilt, head := fixture.Copy(t, "llama"), fixture.Copy(t, "eagle31-mla")
	fixture.EditTensors(t, spoilt, func(ts fixture.Tensors) { ts.SpoilBF16(name, 100) })
	fixture.EditTensors(t, head, func(ts fixture.Tensors) { ts.SpoilBF16("fc.weight", 3) })
	for _, c := range []struct {
		model, finding string
		opts           engine.Options
	}{
		{spoilt, name + " of model", engine.Options{}},
		{spoilt, name + " of model", engine.Options{Quantize: quant.Int8}},
		{fixture.Path("llama"), name + " of draft", engine.Options{Draft: spoilt}},
		{fixture.Path("llama"), "fc.weight of draft", engine.Options{Draft: head}},
	} {
		err := failure(t, open(t, c.model, c.opts).GenerateTokens(t.Context(), []int{5, 6}, engine.Request{MaxTokens: 20, IgnoreEnd: true}))
		require.ErrorIs(t, err, speculative.ErrNotFinite)
		requireOneLine(t, err, c.finding, "holds NaN")
	}
}

func TestAnOverflowingCacheSuggestsAWiderOne(t *testing.T) {
	dir := fixture.Copy(t, "llama")
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		require.NoError(t, quant.Encode(ts["model.layers.0.self_attn.v_proj.weight"].Data[:2], []float32{1e9}, quant.BF16))
	})
	req := engine.Request{MaxTokens: 3}
	requireOneLine(t, failure(t, open(t, dir, engine.Options{}).GenerateTokens(t.Context(), []int{5, 6}, req)), "overflowed", "bf16")
	succeed(t, open(t, dir, engine.Options{CacheType: quant.BF16}).GenerateTokens(t.Context(), []int{5, 6}, req))
}

func TestAFileCutWhileInUseFailsTheRequest(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot be cut")
	}
	for name, keep := range map[string]func(int64) int64{
		"to nothing": func(int64) int64 { return 0 }, "by half": func(size int64) int64 { return size / 2 }, "by a byte": func(size int64) int64 { return size - 1 },
	} {
		for _, victim := range []int{0, 1} {
			dirs := []string{fixture.Copy(t, "llama"), fixture.Copy(t, "eagle3-llama")} // which borrows the embedding
			e := open(t, dirs[0], engine.Options{Draft: dirs[1], DraftTokens: 1, DraftQuantize: quant.None, Limits: engine.Limits{MaxUnread: 1}})
			var errs []error
			for _, err := range e.GenerateTokens(t.Context(), []int{5}, engine.Request{MaxTokens: 20, IgnoreEnd: true}) {
				if errs = append(errs, err); len(errs) == 1 {
					cut(t, filepath.Join(dirs[victim], "model.safetensors"), keep)
				}
			}
			require.Len(t, errs, 2, name)
			require.ErrorIs(t, errs[1], safetensors.ErrTruncated, name)
			requireOneLine(t, errs[1], dirs[victim])
			require.Error(t, e.Err())
		}
	}
}

func TestAFailedDownloadNamesTheModel(t *testing.T) {
	var authorization string
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		authorization = r.Header.Get("Authorization")
		http.NotFound(w, r)
	}))
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "")
	opts := engine.Options{Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir(), Token: "secret"}}
	_, err := engine.Open(t.Context(), "some/model", opts)
	requireOneLine(t, err, "some/model", "404")
	require.Equal(t, "Bearer secret", authorization)

	opts.Hub.Offline = true
	_, err = engine.Open(t.Context(), "some/model", opts)
	requireOneLine(t, err, "some/model", "offline")
}
