package openai_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func padding(bytes int) string { return `"metadata": "` + strings.Repeat("a", bytes) + `"` }

func memory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

func allocated(work func()) int {
	before := memory().TotalAlloc
	work()
	return int(memory().TotalAlloc - before)
}

func TestLargeRequestsShareABudgetThatSmallOnesPass(t *testing.T) {
	m := scripted.New(t)
	release, e := m.Hold(), m.Engine(t, engine.Limits{})
	h, large := openai.NewHandler(e, openai.Options{MaxBufferBytes: 1 << 20}), padding(450_000)
	first, second := chatInBackground(h, hello, large), chatInBackground(h, hello, large)
	eventually(t, func() bool { return load(e) == 2 })

	body := strings.NewReader("{" + hello + "," + large + "}")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, chatPath, body))
	refused(t, w, http.StatusTooManyRequests)
	require.Zero(t, body.Len(), "a client reads no answer until it has sent its body")
	succeed(t, h, "/tokenize", hello)

	release()
	decode(t, <-first, http.StatusOK)
	decode(t, <-second, http.StatusOK)
	for range 5 {
		succeed(t, h, chatPath, hello, large)
	}
}

func TestABodyThatIsOnlyPromisedHoldsNothing(t *testing.T) {
	h := scriptedHandler(t, openai.Options{MaxBufferBytes: 1 << 20})
	for range 20 {
		body, sender := io.Pipe()
		r := httptest.NewRequest(http.MethodPost, chatPath, body)
		r.ContentLength = 450_000
		go h.ServeHTTP(httptest.NewRecorder(), r)
		_, err := io.WriteString(sender, "{")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, sender.Close()) })
	}
	succeed(t, h, chatPath, hello, padding(450_000))
}

func TestAResponseThatCannotBeHeldIsRefused(t *testing.T) {
	e := scripted.New(t).Engine(t, engine.Limits{})
	h := openai.NewHandler(e, openai.Options{MaxBufferBytes: 400_000})

	prompt := `"` + strings.Repeat("a", 400) + `"`
	scores := `"echo": true, "logprobs": 20, "max_tokens": 0`
	require.Equal(t, "response_too_large", refused(t, post(h, completionsPath, `"prompt": [`+prompt+","+prompt+"]", scores), http.StatusBadRequest).Code)
	require.Zero(t, e.Metrics().PromptTokens)
	succeed(t, h, completionsPath, `"prompt": `+prompt, scores, `"n": 4`)

	long := `"max_tokens": 400, "ignore_eos": true, "n": 2, "logprobs": true, "top_logprobs": 20`
	require.Equal(t, "response_too_large", refused(t, post(h, chatPath, hello, long), http.StatusBadRequest).Code)
	require.Len(t, joined(t, events(t, h, chatPath, hello, long), 2)[1].Logprobs.Content, 400)
}

// A drain is a client that keeps nothing. It notes the most that the server holds while it writes.
type drain struct {
	*httptest.ResponseRecorder
	writes, bytes int
	mostLive      uint64
}

func (d *drain) Write(data []byte) (int, error) {
	if d.writes%100 == 0 {
		d.mostLive = max(d.mostLive, memory().HeapAlloc)
	}
	d.writes, d.bytes = d.writes+1, d.bytes+len(data)
	return len(data), nil
}

func TestAnEchoIsScoredOnceAndWrittenInPieces(t *testing.T) {
	e, _ := babbler(t, engine.Defaults{})
	h := openai.NewHandler(e, openai.Options{})
	fields := `"prompt": "` + strings.Repeat("the cat ", 60) + `", "echo": true, "logprobs": 20, "max_tokens": 1, "temperature": 0`

	alone := succeed(t, h, completionsPath, fields).Choices[0]
	before := e.Metrics()
	for i, c := range bothWays(t, h, completionsPath, fields, `"n": 3`).Choices {
		alone.Index = i
		require.Equal(t, alone, c)
	}
	require.Equal(t, 4*(len(alone.Logprobs.Tokens)-2), e.Metrics().Stats.Reused-before.Stats.Reused, "all but the first choice reuse the prompt")

	idle, client := memory().HeapAlloc, &drain{ResponseRecorder: httptest.NewRecorder()}
	h.ServeHTTP(client, httptest.NewRequest(http.MethodPost, completionsPath, strings.NewReader("{"+fields+`, "n": 128}`)))
	require.Equal(t, http.StatusOK, client.Code)
	require.Greater(t, client.bytes, 8<<20)
	require.Less(t, client.mostLive, idle+uint64(client.bytes/4))
}

func TestChoicesShareTheirPromptAndBias(t *testing.T) {
	// The template drops this variable, so its cost is all in rendering.
	variable := `"chat_template_kwargs": {"a": "` + strings.Repeat("a", 1<<20) + `"}`
	chat := scriptedHandler(t, openai.Options{})
	cost := func(n int) int {
		return allocated(func() { succeed(t, chat, chatPath, hello, variable, fmt.Sprint(`"n": `, n)) })
	}
	require.Less(t, cost(16), 2*cost(1))

	// Choices that wait in the queue must not each have a copy.
	const vocabulary = 50_000
	released := make(chan struct{})
	e, err := engine.New(heldTarget{&spectest.Target{Vocabulary: vocabulary}, released}, engine.Config{Limits: engine.Limits{MaxRunning: 1}})
	require.NoError(t, err)
	biases := make([]string, vocabulary)
	for id := range biases {
		biases[id] = fmt.Sprintf(`"%d": 1`, id)
	}
	bias, idle := `"logit_bias": {`+strings.Join(biases, ",")+"}", memory().HeapAlloc
	done := make(chan *httptest.ResponseRecorder)
	go func() {
		done <- post(openai.NewHandler(e, openai.Options{}), completionsPath, `"prompt": [1], "max_tokens": 1, "n": 64`, bias)
	}()
	eventually(t, func() bool { return load(e) == 64 })
	held := memory().HeapAlloc
	close(released)
	decode(t, <-done, http.StatusOK)
	require.Less(t, held, idle+10<<20)
}

type heldTarget struct {
	speculative.Target
	released chan struct{}
}

func (h heldTarget) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	<-h.released
	return h.Target.Forward(ctx, steps)
}

// leavingBody ends a context once it has been read, as a client that hangs up then does.
type leavingBody struct {
	io.Reader
	leave func()
}

func (b leavingBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil {
		b.leave()
	}
	return n, err
}

func TestNothingIsTokenizedForAClientThatHasLeft(t *testing.T) {
	h, text := scriptedHandler(t, openai.Options{}), `{"prompt": "`+strings.Repeat("a1", 1<<19)+`"}`
	// The request may win its place in the lane before it sees that the client has left.
	for range 8 {
		ctx, leave := context.WithCancel(t.Context())
		w := httptest.NewRecorder()
		require.Less(t, allocated(func() {
			h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/tokenize", leavingBody{strings.NewReader(text), leave}))
		}), 8*len(text))
		refused(t, w, http.StatusServiceUnavailable)
	}
}

func TestAnErrorQuotesLittleOfTheRequest(t *testing.T) {
	h, long := scriptedHandler(t, openai.Options{}), strings.Repeat("é", 1<<18)
	for _, field := range []string{`"model": "` + long + `"`, `"messages": [{"role": "` + long + `"}]`} {
		w := post(h, chatPath, hello, field)
		require.Contains(t, refused(t, w, w.Code).Message, "éé ... éé")
		require.Less(t, w.Body.Len(), 5000)
	}
}

func TestLongTextIsWrittenWhole(t *testing.T) {
	text := strings.Repeat("世\"\n<é", 20_000)
	h := scriptedHandler(t, openai.Options{})
	ids := succeed(t, h, "/tokenize", fmt.Sprintf(`"prompt": %q`, text)).Tokens
	require.Equal(t, text, succeed(t, h, "/detokenize", `"tokens": `+strings.ReplaceAll(fmt.Sprint(ids), " ", ",")).Prompt)
}

func TestAGrammarIsCountedOnceAndMadeOnce(t *testing.T) {
	names := make([]string, 1500)
	for i := range names {
		names[i] = fmt.Sprintf(`"%d"`, i)
	}
	// It is under 16 KB as text.
	choices := structured(`"choice": [` + strings.Join(names, ",") + `]`)
	e := scripted.New(t).Engine(t, engine.Limits{})
	small, large := openai.NewHandler(e, openai.Options{MaxBufferBytes: 200_000}), openai.NewHandler(e, openai.Options{MaxBufferBytes: 2 << 20})
	for path, prompt := range map[string]string{chatPath: hello, completionsPath: `"prompt": ["1", "2", "3", "4", "5", "6", "7", "8"]`} {
		require.Equal(t, "response_too_large", refused(t, post(small, path, prompt, choices), http.StatusBadRequest).Code)
		succeed(t, large, path, prompt, choices, `"n": 8`)
	}

	tool := `"tools": [` + toolWith("f", multiples(97), true) + `]`
	require.Equal(t, "response_too_large", refused(t, post(small, chatPath, hello, tool), http.StatusBadRequest).Code)
	h := openai.NewHandler(e, openai.Options{})
	cost := func(n int) int {
		return allocated(func() { succeed(t, h, chatPath, hello, tool, `"max_tokens": 1`, fmt.Sprint(`"n": `, n)) })
	}
	require.Less(t, cost(16), 2*cost(1))
}

// multiples is a short schema whose grammar grows with the divisor.
func multiples(divisor int) string {
	return fmt.Sprintf(`{"properties": {"a": {"type": "integer", "multipleOf": %d}}}`, divisor)
}

func TestTheGrammarsOfToolsAreBoundedTogether(t *testing.T) {
	all := make([]string, 6)
	for i := range all {
		all[i] = toolWith(fmt.Sprint(i), multiples(997), true)
	}
	f := refused(t, post(scriptedHandler(t, openai.Options{}), chatPath, hello, `"tools": [`+strings.Join(all, ",")+`]`), http.StatusBadRequest)
	require.Equal(t, "tools", f.Param)
	require.Contains(t, f.Message, "64 MiB")
}
