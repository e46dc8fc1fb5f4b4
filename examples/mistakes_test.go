package examples_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/grammar"
	"github.com/eaglet/eaglet/speculative/openai"
)

var (
	quotation = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// A label is what stands before a colon and is no clause. A GPU backend's errors begin with its name.
	label    = regexp.MustCompile(`^(\S+ ){0,2}\S+: |(invalid argument|unsupported operation|length exceeded)`)
	gpuLabel = regexp.MustCompile(`^(cuda|hip): `)
)

// checkSentence also checks that the text matches names, a pattern for what is at fault.
func checkSentence(t *testing.T, text, names string) {
	t.Helper()
	t.Log(text)
	own := quotation.ReplaceAllString(text, `""`)
	assert.Regexp(t, names, text)
	assert.NotContains(t, text, "\n")
	assert.NotRegexp(t, label, gpuLabel.ReplaceAllString(own, ""))
	assert.LessOrEqual(t, strings.Count(own, ": "), 1, text)
}

// A damaged model is a chat model with one file changed, or gone if edit returns nothing.
func damaged(t *testing.T, file string, edit func(string) string) string {
	dir := chatModel(t)
	text, err := os.ReadFile(filepath.Join(dir, file))
	require.NoError(t, err)
	require.NoError(t, os.Remove(filepath.Join(dir, file)))
	if edited := edit(string(text)); edited != "" {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(edited), 0o600))
	}
	return dir
}

func halved(text string) string               { return text[:len(text)/2] }
func becomes(text string) func(string) string { return func(string) string { return text } }
func replaced(old, new string) func(string) string {
	return func(text string) string { return strings.ReplaceAll(text, old, new) }
}

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"

func TestMistakesWithTheProgramsReadAsOneSentence(t *testing.T) {
	model, missing := chatModel(t), filepath.Join(t.TempDir(), "missing")
	for _, c := range [][]string{
		{"missing.* no such folder", "generate", "-model", missing},
		{"llama3 .*OWNER/NAME", "generate", "-model", "llama3"},
		{"llama3:8b .*Ollama", "generate", "-model", "llama3:8b"},
		{"config.json .*is a file", "generate", "-model", filepath.Join(model, "config.json")},
		{"nobody/nothing .*offline", "generate", "-model", "nobody/nothing"},
		{"config.json does not exist", "generate", "-model", t.TempDir()},
		{"draft sufix .*no such folder", "generate", "-draft", "sufix"},
		{"EAGLE head", "generate", "-model", fixture.Path("eagle3-llama")},
		{"draft.* layer 99", "generate", "-draft", fixture.Path("eagle3-llama"), "-draft-taps", "1,2,99"},
		{"draft suffix.* taps", "generate", "-draft-taps", "1,2,3"},
		{"no flag -maxtokens", "generate", "-maxtokens", "3"},
		{"-seed needs a value", "generate", "-seed"},
		{`-max-tokens .*"many".* whole number`, "generate", "-max-tokens", "many"},
		{`-seed .*"-1".* not negative`, "generate", "-seed", "-1"},
		{`-cache-size .*"lots".* 1.5GB`, "generate", "-cache-size", "lots"},
		{`-verifier .*"fast".* gumbel`, "generate", "-verifier", "fast"},
		{`-grace .*"30".* 30s`, "serve", "-grace", "30"},
		{`"metal".* cuda`, "generate", "-backend", "metal"},
		{"libcuda|no device|Linux", "generate", "-backend", "cuda"},
		{"threads is -1", "generate", "-threads", "-1"},
		{"temperature is -1", "generate", "-temperature", "-1"},
		{`"q4".* mxfp4`, "generate", "-quantize", "q4"},
		{`"q8".* bf16`, "generate", "-cache-type", "q8"},
		{"3 ranks|3 tensor|among 3|of 3", "generate", "-tp", "3"},
		{"context of 8|context is 8", "generate", "-max-context", "8"},
		{"cache size is 1 ", "generate", "-cache-size", "1"},
		{"token 999 .*vocabulary", "generate", "-prompt-ids", "999"},
		{`-prompt-ids.* "x"`, "generate", "-prompt-ids", "1,x"},
		{"missing does not exist", "generate", "-prompt-file", missing},
		{"missing does not exist", "generate", "-prediction", missing},
		{"text is empty", "generate", "-prompt-file", saved(t, "\n")},
		{"not valid UTF-8", "generate", "-prompt-file", saved(t, "caf\xe9")},
		{"missing does not exist", "generate", "-schema", missing},
		{"-schema .*not JSON", "generate", "-schema", saved(t, "{'type': 'object'}")},
		{"-schema .*type", "generate", "-schema", saved(t, `{"type": "dict"}`)},
		{`-schema .*\$ref.* never fetched`, "generate", "-schema", saved(t, `{"$ref": "other.json"}`)},
		{"missing does not exist", "generate", "-chat-template", missing},
		{"line 1 of .*text.*include", "generate", "-chat-template", saved(t, "{% include 'a' %}")},
		{"text", "generate", "-chat-template", saved(t, "{% if a %}")},
		{"template.* Roles must alternate", "generate", "-chat-template", saved(t, "{{ raise_exception('Roles must alternate') }}")},
		{`since in line 1 of .*text, the Jinja has "}}" in the place of a value$`, "generate", "-chat-template", saved(t, "{{ 1 + }}")},
		{"template printed nothing", "generate", "-chat-template", saved(t, "{{ nothing }}")},
		{"in -schema, cannot read", "generate", "-schema", t.TempDir()},
		{"the schema must be an object", "generate", "-schema", saved(t, "[1]")},
		{"only flags", "generate", "-json", "true"},
		{"-log-level .*debug, info", "serve", "-log-level", "loud"},
		{"no tokenizer", "chat", "-model", fixture.Path("llama")},
		{"99999", "serve", "-addr", "127.0.0.1:99999"},
		{"-out .*not empty", "quantize", "-format", "fp8", "-out", filepath.Dir(saved(t, "a"))},
		{"weights take", "plan", "-memory", "1KB"},
		{"line 1 of .*text.* JSON", "bench", "-prompts", saved(t, "Hello")},
	} {
		stdout, stderr, err := run(t, c[1], append([]string{"-model", model}, c[2:]...)...)
		assert.Error(t, err, c)
		_, text, _ := strings.Cut(stderr, "error: ")
		assert.True(t, stdout == "" || c[1] == "plan", c)
		checkSentence(t, strings.TrimSuffix(text, "\n"), c[0])
	}
}

func TestDamagedCheckpointsReadAsOneSentence(t *testing.T) {
	sound := chatModel(t)
	for _, c := range []struct {
		file  string
		edit  func(string) string
		names string
		is    error
	}{
		{"model.safetensors", halved, "model.safetensors.* cut short", safetensors.ErrTruncated},
		{"model.safetensors", becomes(""), "model.safetensors does not exist", fs.ErrNotExist},
		{"model.safetensors", becomes(lfsPointer), "model.safetensors.*git lfs pull", nil},
		{"model.safetensors", becomes("<!DOCTYPE html>"), "model.safetensors.* header", nil},
		{"config.json", halved, "config.json.* line 16", nil},
		{"config.json", replaced(`"hidden_size": 64`, `"hidden_size": "64"`), "config.json, hidden_size", nil},
		{"config.json", replaced(`"intermediate_size": 96`, `"intermediate_size": 128`), `mlp\.\w+\.weight`, nil},
		{"config.json", replaced(`"num_hidden_layers": 8`, `"num_hidden_layers": 9`), `layers\.8\.`, nil},
		{"config.json", replaced(`"num_hidden_layers": 8`, `"num_hidden_layers": 7`), `layers\.7\.`, nil},
		{"config.json", replaced("LlamaFor", "GemmaFor"), "config.json.* .GemmaFor", errors.ErrUnsupported},
		{"config.json", replaced(`"llama3"`, `"longrope"`), "config.json.* rope_type .longrope", errors.ErrUnsupported},
		{"config.json", replaced(`"head_dim"`, `"quantization_config": {"quant_method": "bitsandbytes"}, "head_dim"`), "quantization_config.* .bitsandbytes", errors.ErrUnsupported},
		{"generation_config.json", becomes(`{"top_p": 95}`), "generation_config.json.* 95", speculative.ErrInvalid},
		{"tokenizer.json", halved, "tokenizer.json.* cut short", nil},
		{"tokenizer.json", becomes(lfsPointer), "tokenizer.json.*git lfs pull", nil},
		{"tokenizer_config.json", halved, "tokenizer_config.json.* not valid JSON", nil},
	} {
		dir := damaged(t, c.file, c.edit)
		for model, draft := range map[string]string{dir: "", sound: dir} {
			if draft != "" && (c.file == "generation_config.json" || c.file == "tokenizer_config.json") { // which a draft can do without
				continue
			}
			_, err := engine.Open(t.Context(), model, engine.Options{Draft: draft})
			require.Error(t, err, c.names)
			checkSentence(t, err.Error(), c.names)
			assert.Contains(t, err.Error(), dir)
			assert.True(t, c.is == nil || errors.Is(err, c.is), err)
		}
	}
	_, err := engine.Open(t.Context(), sound, engine.Options{Draft: damaged(t, "tokenizer.json", replaced("#", "Z"))})
	require.ErrorIs(t, err, speculative.ErrMismatch)
	checkSentence(t, err.Error(), "draft.* tokenizers differ.* id 6")
}

func TestMistakesWithAHubReadAsOneSentence(t *testing.T) {
	if os.Getenv("HF_HUB_OFFLINE")+os.Getenv("TRANSFORMERS_OFFLINE") != "" {
		t.Skip("the environment keeps the client from the test's hub")
	}
	t.Parallel() // for the pauses between attempts
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := strings.Split(r.URL.Path, "/")[2]; code != "Page" {
			w.Header().Set("X-Error-Code", code)
			w.Header().Set("X-Error-Message", "Sorry: no.")
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer hub.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	for name, names := range map[string]string{
		"GatedRepo": "HF_TOKEN", "RepoNotFound": "check the name", "RevisionNotFound": "no such revision", "EntryNotFound": "config.json",
		"Page": "like a hub", "Gone": "cannot reach 127.0.0.1",
	} {
		opts := engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir()}
		if name == "Gone" {
			opts.Endpoint = gone.URL
		}
		_, err := engine.Open(t.Context(), "owner/"+name, engine.Options{Hub: opts})
		require.Error(t, err)
		checkSentence(t, err.Error(), "owner/"+name+" .*"+names)
	}
}

func openChatModel(t *testing.T) *engine.Engine {
	e, err := engine.Open(t.Context(), chatModel(t), engine.Options{MaxContext: 200})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func TestMistakesInGoReadAsOneSentence(t *testing.T) {
	e := openChatModel(t)
	ask := func(content string, req engine.Request) error {
		_, _, err := engine.Collect(e.Chat(t.Context(), []chat.Message{{Role: "user", Content: content}}, req))
		return err
	}
	with := func(opts chat.TemplateOptions) error { return ask("a", engine.Request{Template: opts}) }
	strict := []chat.Tool{{Name: "f", Strict: new(true), Parameters: []byte(`{"properties": {"a": {"format": "regex"}}}`)}}
	_, typed := engine.ChatAs[struct{ Done chan int }](t.Context(), e, []chat.Message{{Role: "user"}}, engine.Request{})
	template, err := e.Template()
	require.NoError(t, err)
	_, constraint := template.NewConstraint(t.Context(), nil, nil, chat.TemplateOptions{Tools: strict}, nil)
	_, pattern := grammar.Regexp("(a")
	_, tokenizer := chat.LoadTokenizer(t.TempDir())
	for names, c := range map[string]struct{ err, is error }{
		"context of 200":        {ask(strings.Repeat("the ", 250), engine.Request{}), speculative.ErrContextLength},
		"context is 200":        {ask(strings.Repeat("the ", 2500), engine.Request{}), chat.ErrTooLong},
		"top-p is 95":           {ask("a", engine.Request{Sampling: &speculative.Sampling{TopP: 95}}), speculative.ErrInvalid},
		"min tokens is 9":       {ask("a", engine.Request{MinTokens: 9, MaxTokens: 8}), speculative.ErrInvalid},
		"string at index 0":     {ask("a", engine.Request{Stop: []string{""}}), speculative.ErrInvalid},
		"ignores end tokens":    {ask("a", engine.Request{Grammar: grammar.AnyJSON(), IgnoreEnd: true}), speculative.ErrInvalid},
		"thinking cannot be":    {with(chat.TemplateOptions{Thinking: new(true)}), errors.ErrUnsupported},
		`effort is "hard"`:      {with(chat.TemplateOptions{ReasoningEffort: "hard"}), speculative.ErrInvalid},
		`names "g"`:             {with(chat.TemplateOptions{ToolChoice: chat.ToolChoice{Name: "g"}}), speculative.ErrInvalid},
		`tool "f".* "regex"`:    {constraint, errors.ErrUnsupported},
		"Done":                  {typed, errors.ErrUnsupported},
		`closing \)`:            {pattern, nil},
		"has no tokenizer.json": {tokenizer, fs.ErrNotExist},
	} {
		require.Error(t, c.err, names)
		checkSentence(t, c.err.Error(), names)
		assert.True(t, c.is == nil || errors.Is(c.err, c.is), c.err)
	}
}

func TestMistakesOverHTTPReadAsOneSentence(t *testing.T) {
	handler := openai.NewHandler(openChatModel(t), openai.Options{Model: "m"})
	const hello = `{"model": "m", "messages": [{"role": "user", "content": "a"}], `
	for names, body := range map[string]string{
		"not JSON":                  `{'model': 'm'}`,
		"gpt-4":                     `{"model": "gpt-4", "messages": [{"role": "user", "content": "a"}]}`,
		"context":                   `{"model": "m", "messages": [{"role": "user", "content": "` + strings.Repeat("the ", 2500) + `"}]}`,
		"temperature":               hello + `"temperature": -1}`,
		"stop":                      hello + `"stop": 3}`,
		"thinking cannot be":        hello + `"enable_thinking": true}`,
		`response_format.* "regex"`: hello + `"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": true, "schema": {"format": "regex"}}}}`,
		`response_format.*/type`:    hello + `"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "dict"}}}}`,
		`regex.* closing \)`:        hello + `"structured_outputs": {"regex": "(a"}}`,
	} {
		answer := httptest.NewRecorder()
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/chat/completions", strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		handler.ServeHTTP(answer, request)
		var reply struct{ Error struct{ Message string } }
		require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &reply))
		checkSentence(t, reply.Error.Message, names)
	}
}
