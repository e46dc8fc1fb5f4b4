package engine_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// savedForms returns the new contents of the folders' text files, by form and path.
func savedForms(t *testing.T, dirs ...string) map[string]map[string]string {
	forms := map[string]map[string]string{}
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if filepath.Ext(path) == ".safetensors" || strings.HasPrefix(entry.Name(), "expected") {
				continue
			}
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			for form, saved := range fixture.ConfigForms(string(text)) {
				if forms[form] == nil {
					forms[form] = map[string]string{}
				}
				// What writes tokenizer.json or an index writes no NaN.
				isJSON := filepath.Ext(path) == ".json" && (form != "not finite" || entry.Name() != "tokenizer.json" && !strings.HasSuffix(path, ".index.json"))
				if !isJSON && fixture.TextForms[form] == nil {
					saved = string(text)
				}
				forms[form][path] = saved
			}
		}
	}
	return forms
}

func saveFiles(t *testing.T, files map[string]string) {
	for path, text := range files {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

// addIndex names the single file of weights as a shard.
func addIndex(t *testing.T, dir string) {
	shards := map[string]string{}
	for name := range fixture.ReadTensors(t, dir) {
		shards[name] = "poids d'été.safetensors"
	}
	require.NoError(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "poids d'été.safetensors")))
	index, err := json.Marshal(map[string]any{"metadata": map[string]int{"total_size": 10000}, "weight_map": shards})
	require.NoError(t, err)
	saveFiles(t, map[string]string{filepath.Join(dir, "model.safetensors.index.json"): string(index)})
}

// behaviour is all that a model's files decide.
func behaviour(t *testing.T, model string, opts engine.Options) []any {
	opts.DraftTokens = 2
	e := open(t, model, opts)
	info := e.Info()
	info.Defaults.Sampling.Seed = 0
	sampling := info.Defaults.Sampling
	r := succeed(t, e.GenerateTokens(t.Context(), []int{1, 5, 9, 5}, engine.Request{Sampling: &sampling, IgnoreEnd: true, Logprobs: true}))
	return []any{r.tokens, r.logprobs, r.summary.Stats.Accepted, info.Defaults, info.MaxContext, strings.TrimPrefix(info.Draft, opts.Draft)}
}

func TestModelsAreTheSameHoweverTheirFilesAreSaved(t *testing.T) {
	for _, pair := range [][2]string{
		{"llama", "eagle31-speculators"}, {"qwen3-moe", "qwen3-moe"}, {"kimi-int4", "kimi-eagle31"}, {"kimi-nvfp4"}, {"kimi-linear-int4"},
	} {
		dirs, opts := []string{fixture.Copy(t, pair[0])}, engine.Options{Threads: 1}
		if pair[1] != "" {
			opts.Draft = fixture.Copy(t, pair[1])
			dirs = append(dirs, opts.Draft)
		}
		fixture.EditJSON(t, dirs[0], "generation_config.json", map[string]any{"temperature": 2, "top_k": 20, "max_new_tokens": 4})
		addIndex(t, dirs[0])
		want := behaviour(t, dirs[0], opts)
		for form, files := range savedForms(t, dirs...) {
			t.Run(pair[0]+"/"+form, func(t *testing.T) {
				saveFiles(t, files)
				require.Equal(t, want, behaviour(t, dirs[0], opts))
			})
		}
	}
}

func TestPromptsAreTheSameHoweverTheTokenizerIsSaved(t *testing.T) {
	encoded := func(t *testing.T, dir string) [][]int {
		tokenizer, err := chat.LoadTokenizer(dir)
		require.NoError(t, err)
		template, err := chat.LoadTemplate(dir, tokenizer)
		require.NoError(t, err)
		prompt, err := template.Encode([]chat.Message{{Role: "user", Content: "the café\r\n12"}}, chat.TemplateOptions{})
		require.NoError(t, err)
		return [][]int{prompt, encode(t, tokenizer, "the café</s>"), tokenizer.EndTokens()}
	}
	for _, family := range []string{"llama2", "hermes", "kimi"} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(tokenizers, family))))
		want := encoded(t, dir)
		if jinja := filepath.Join(dir, "chat_template.jinja"); family == "llama2" { // in the older files
			source, err := os.ReadFile(jinja)
			require.NoError(t, err)
			quoted, err := json.Marshal(strings.ReplaceAll(string(source), "\n", "\r\n"))
			require.NoError(t, err)
			require.NoError(t, os.Remove(jinja))
			saveFiles(t, map[string]string{
				filepath.Join(dir, "chat_template.json"):      fmt.Sprintf(`{"chat_template": %s}`, quoted),
				filepath.Join(dir, "special_tokens_map.json"): `{"unk_token": {"content": "<unk>"}}`,
			})
		}
		for form, files := range savedForms(t, dir) {
			t.Run(family+"/"+form, func(t *testing.T) {
				saveFiles(t, files)
				require.Equal(t, want, encoded(t, dir))
			})
		}
	}
}

func TestAValueThatIsReadMustBeClear(t *testing.T) {
	for _, c := range []struct{ model, file, field, cause string }{
		{"llama", "config.json", `"rms_norm_eps": NaN`, "rms_norm_eps cannot be NaN or infinite"},
		{"llama", "config.json", `"head_dim": -Infinity`, "head_dim cannot be NaN or infinite"},
		{"llama", "config.json", `"head_dim": 16.5`, "head_dim cannot be this value, 16.5"},
		{"llama", "config.json", `"rope_scaling": {"type": "yarn", "factor": Infinity}`, "factor cannot be NaN or infinite"},
		{"llama", "config.json", `"rope_scaling": {"type": "yarn", "truncate": null}`, "truncate cannot be this null; write true or false"},
		{"llama", "config.json", `"quantization_config": {"quant_method": "awq", "bits": 4.5}`, "bits cannot be this value, 4.5"},
		{"llama", "generation_config.json", `"temperature": NaN`, "temperature cannot be NaN or infinite"},
		{"llama", "generation_config.json", `"a": NaNs`, "not valid JSON at line"},
		{"deepseek", "config.json", `"norm_topk_prob": null`, "norm_topk_prob cannot be this null"},
		{"deepseek", "config.json", `"rope_interleave": null`, "a rope_interleave of null"},
		{"kimi-linear-int4", "config.json", `"moe_renormalize": null`, "moe_renormalize cannot be this null"},
		{"kimi-int4", "config.json", `"text_config": null`, "text_config is missing"},
	} {
		dir := fixture.Copy(t, c.model)
		path := filepath.Join(dir, c.file)
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		saveFiles(t, map[string]string{path: strings.TrimSuffix(strings.TrimSpace(string(text)), "}") + "," + c.field + "}"})
		_, err = engine.Open(t.Context(), dir, engine.Options{Threads: 1})
		require.ErrorContains(t, err, c.file)
		require.ErrorContains(t, err, c.cause)
	}
}

func TestAFolderMayHaveAnyName(t *testing.T) {
	model, head := fixture.Copy(t, "llama"), fixture.Path("eagle3-llama")
	fixture.EditJSON(t, model, "generation_config.json", map[string]any{"max_new_tokens": 4})
	t.Chdir(t.TempDir())
	const commit = "0123456789012345678901234567890123456789"
	cached := filepath.Join(fixture.OddFolder+" cache", "models--owner--head")
	for to, from := range map[string]string{fixture.OddFolder: model, fixture.OddFolder + "@2": head, filepath.Join(cached, "snapshots", commit): head} {
		require.NoError(t, os.CopyFS(to, os.DirFS(from)))
	}
	require.NoError(t, os.Mkdir(filepath.Join(cached, "refs"), 0o777))
	addIndex(t, filepath.Join(cached, "snapshots", commit))
	files := savedForms(t, filepath.Join(cached, "snapshots", commit))["UTF-16"]
	files[filepath.Join(cached, "refs", "main")] = fixture.TextForms["UTF-16"](commit + "\n")
	saveFiles(t, files)

	// The ranks after the first open the folders for themselves.
	group := fixture.ServedGroup(t, parallel.Options{Layout: parallel.Layout{Tensor: 1, Expert: 1, Pipeline: 2}})
	opts := engine.Options{Backend: group, Draft: head, Hub: engine.HubOptions{Offline: true, CacheDir: filepath.Dir(cached)}}
	want := behaviour(t, model, opts)
	for _, opts.Draft = range []string{"./" + fixture.OddFolder + "@2", "owner/head"} {
		require.Equal(t, want, behaviour(t, fixture.OddFolder+"/", opts))
	}
}
