package openai_test

import (
	"context"
	"encoding/json"
	"fmt"
	"go/build"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// agentBody has 40 tools and 40 results of calls, in about 200 KB.
func agentBody(b *testing.B) string {
	code, err := os.ReadFile(filepath.Join(build.Default.GOROOT, "src", "net", "http", "server.go"))
	require.NoError(b, err)
	type object = map[string]any
	prose := strings.Repeat("Reads a file of the project, and returns its lines. ", 8)
	declared, messages := []object{}, []object{{"role": "system", "content": strings.Repeat(prose, 20)}, {"role": "user", "content": "Fix the bug."}}
	for i := range 40 {
		name, properties := fmt.Sprint("tool", i), object{}
		for j := range 5 {
			properties[fmt.Sprint("field", i, j)] = object{"type": "string", "description": prose[:80]}
		}
		declared = append(declared, object{"type": "function", "function": object{"name": name, "description": prose, "parameters": object{"type": "object", "properties": properties}}})
		messages = append(messages,
			object{"role": "assistant", "tool_calls": []object{{"id": name, "type": "function", "function": object{"name": name, "arguments": `{"path": "a.go"}`}}}},
			object{"role": "tool", "tool_call_id": name, "content": string(code[3000*i : 3000*(i+1)])})
	}
	body, err := json.Marshal(object{"messages": messages, "tools": declared, "max_tokens": 1})
	require.NoError(b, err)
	return string(body)
}

// BenchmarkHandler measures all but the model's work. EAGLET_BENCH_MODEL may name a checkpoint whose
// tokenizer and template it is to use.
func BenchmarkHandler(b *testing.B) {
	m := scripted.New(b)
	if dir := os.Getenv("EAGLET_BENCH_MODEL"); dir != "" {
		var err error
		m.Tokenizer, err = chat.LoadTokenizer(dir)
		require.NoError(b, err)
		m.Template, err = chat.LoadTemplate(dir, m.Tokenizer)
		require.NoError(b, err)
	}
	logits := make([]float32, m.Tokenizer.Vocabulary())
	e, err := engine.New(speculative.SessionTarget{
		Vocabulary: len(logits), MaxContext: 1 << 20,
		NewSession: func(context.Context) (speculative.Session, error) { return idleSession(logits), nil },
	}, engine.Config{Tokenizer: m.Tokenizer, Template: m.Template, Decoder: speculative.Options{PrefillChunk: 1 << 20}})
	require.NoError(b, err)
	h := openai.NewHandler(e, openai.Options{})
	require.Equal(b, http.StatusOK, post(h, chatPath, hello, tools, `"max_tokens": 1`).Code) // which indexes the vocabulary
	for _, c := range []struct{ name, body string }{
		{"small", "{" + hello + `, "max_tokens": 1}`},
		{"stream", "{" + hello + `, "max_tokens": 100, "ignore_eos": true, "stream": true}`},
		{"agent", agentBody(b)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(c.body)))
			for b.Loop() {
				if w := call(h, http.MethodPost, chatPath, c.body); w.Code != http.StatusOK {
					b.Fatal(w.Body)
				}
			}
		})
	}
}

// An idleSession gives the same logits after any text.
type idleSession []float32

func (s idleSession) Append(_ context.Context, _ []int, outputs int) ([]float32, error) {
	return s[:outputs*len(s)], nil
}
func (idleSession) Truncate(context.Context, int) error { return nil }
func (idleSession) Close() error                        { return nil }
