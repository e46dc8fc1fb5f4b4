package openai_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const (
	chatPath, completionsPath = "/v1/chat/completions", "/v1/completions"

	hello   = `"messages": [{"role": "user", "content": "Hello"}]`
	weather = `"messages": [{"role": "user", "content": "Weather?"}]`
	failing = `"messages": [{"role": "user", "content": "Fail"}]`
	tools   = `"tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]`
)

var tooLong = `"` + strings.Repeat("a", scripted.MaxContext+1) + `"`

func scriptedHandler(t testing.TB, opts openai.Options) http.Handler {
	return openai.NewHandler(scripted.New(t).Engine(t, engine.Limits{}), opts)
}

// babbler returns an engine with random logits, prefix reuse, and a tokenizer that adds BOS and a space.
func babbler(t *testing.T, defaults engine.Defaults) (*engine.Engine, *spectest.Target) {
	tokenizer, err := chat.LoadTokenizer("../chat/testdata/llama2")
	require.NoError(t, err)
	target := &spectest.Target{Vocabulary: tokenizer.Vocabulary()}
	e, err := engine.New(target, engine.Config{
		Tokenizer: tokenizer, Defaults: defaults,
		Decoder: speculative.Options{Draft: spectest.Random{Vocabulary: tokenizer.Vocabulary()}, DraftTokens: 2},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e, target
}

func call(h http.Handler, method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	return w
}

// post sends an object with these fields.
func post(h http.Handler, path string, fields ...string) *httptest.ResponseRecorder {
	return call(h, http.MethodPost, path, "{"+strings.Join(fields, ", ")+"}")
}

type message struct {
	Role, Content, Reasoning string
	ReasoningContent         string `json:"reasoning_content"`
	ToolCalls                []struct {
		Index    int
		ID, Type string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

type scored struct {
	Token   string
	Logprob float64
	Bytes   []byte
	Top     []scored `json:"top_logprobs"`
}

type choice struct {
	Index          int
	Text           string
	Message, Delta message
	FinishReason   string `json:"finish_reason"`
	Logprobs       struct {
		Content  []scored
		Tokens   []string
		Logprobs []*float64           `json:"token_logprobs"`
		Top      []map[string]float64 `json:"top_logprobs"`
		Offsets  []int                `json:"text_offset"`
	}
}

type fault struct{ Message, Type, Param, Code string }

type response struct {
	ID, Object string
	Choices    []choice
	Usage      *struct {
		Prompt            int            `json:"prompt_tokens"`
		Completion        int            `json:"completion_tokens"`
		Total             int            `json:"total_tokens"`
		PromptDetails     map[string]int `json:"prompt_tokens_details"`
		CompletionDetails map[string]int `json:"completion_tokens_details"`
	}
	Error  *fault
	Tokens []int
	Prompt string
}

func decode(t *testing.T, w *httptest.ResponseRecorder, status int) (r response) {
	t.Helper()
	require.Equal(t, status, w.Code, w.Body.String())
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &r))
	return r
}

func succeed(t *testing.T, h http.Handler, path string, fields ...string) response {
	t.Helper()
	return decode(t, post(h, path, fields...), http.StatusOK)
}

func refused(t *testing.T, w *httptest.ResponseRecorder, status int) fault {
	t.Helper()
	f := decode(t, w, status).Error
	require.NotEmpty(t, f.Message)
	return *f
}

func events(t *testing.T, h http.Handler, path string, fields ...string) []response {
	t.Helper()
	return parseEvents(t, post(h, path, append(fields, `"stream": true`)...))
}

func parseEvents(t *testing.T, w *httptest.ResponseRecorder) (all []response) {
	t.Helper()
	require.Equal(t, "text/event-stream", w.Header().Get("Content-Type"), w.Body.String())
	text, ended := strings.CutSuffix(w.Body.String(), "\n\ndata: [DONE]\n\n")
	require.True(t, ended, text)
	for event := range strings.SplitSeq(text, "\n\n") {
		data, found := strings.CutPrefix(event, "data: ")
		require.True(t, found, event)
		var r response
		require.NoError(t, json.Unmarshal([]byte(data), &r))
		all = append(all, r)
	}
	return all
}

// joined adds up a stream as a client does.
func joined(t *testing.T, events []response, n int) []choice {
	choices := make([]choice, n)
	for _, event := range events {
		for _, next := range event.Choices {
			c := &choices[next.Index]
			require.Empty(t, c.FinishReason, "an event followed the last")
			c.Index, c.Text, c.FinishReason = next.Index, c.Text+next.Text, next.FinishReason
			m, d := &c.Message, next.Delta
			m.Role, m.Content = m.Role+d.Role, m.Content+d.Content
			m.Reasoning, m.ReasoningContent = m.Reasoning+d.Reasoning, m.ReasoningContent+d.ReasoningContent
			for _, piece := range d.ToolCalls {
				if piece.Index == len(m.ToolCalls) {
					piece.Index = 0
					m.ToolCalls = append(m.ToolCalls, piece)
					continue
				}
				require.Empty(t, piece.ID+piece.Type+piece.Function.Name)
				m.ToolCalls[piece.Index].Function.Arguments += piece.Function.Arguments
			}
			l, more := &c.Logprobs, next.Logprobs
			l.Content, l.Tokens, l.Logprobs = append(l.Content, more.Content...), append(l.Tokens, more.Tokens...), append(l.Logprobs, more.Logprobs...)
			l.Top, l.Offsets = append(l.Top, more.Top...), append(l.Offsets, more.Offsets...)
		}
	}
	return choices
}

// bothWays returns a response, having checked that its stream says the same.
func bothWays(t *testing.T, h http.Handler, path string, fields ...string) response {
	t.Helper()
	whole := succeed(t, h, path, fields...)
	stream := events(t, h, path, append(fields, `"stream_options": {"include_usage": true}`)...)
	require.Equal(t, whole.Choices, joined(t, stream, len(whole.Choices)))
	last := stream[len(stream)-1]
	require.Equal(t, []choice{}, last.Choices)
	require.Equal(t, whole.Usage.Total, last.Usage.Total)
	require.Equal(t, stream[0].ID, last.ID)
	return whole
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 30*time.Second, time.Millisecond)
}
