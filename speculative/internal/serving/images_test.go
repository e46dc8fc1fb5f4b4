package serving_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

var base64Of = base64.StdEncoding.EncodeToString

func dataURL(file []byte) string { return "data:image/png;base64," + base64Of(file) }

// linked returns a part with the image at a URL, as the API's own SDK writes it.
func (a api) linked(url string) string {
	return fmt.Sprintf(map[api]string{
		chats:     `{"type": "image_url", "image_url": {"url": "%s", "detail": "auto"}}`,
		responses: `{"type": "input_image", "image_url": "%s", "detail": "high", "file_id": null}`,
		messages:  `{"type": "image", "source": {"type": "url", "url": "%s"}, "cache_control": {"type": "ephemeral"}}`,
	}[a], url)
}

func (a api) image(file []byte) string {
	if a == messages {
		return `{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "` + base64Of(file) + `"}}`
	}
	return a.linked(dataURL(file))
}

func (a api) text(text string) string {
	if a == responses {
		return fmt.Sprintf(`{"type": "input_text", "text": %q}`, text)
	}
	return fmt.Sprintf(`{"type": "text", "text": %q}`, text)
}

// showing returns the fields of a user's message with these parts, and of an answer of four tokens.
func (a api) showing(parts ...string) string {
	return a.conversation(`{"role": "user", "content": [` + strings.Join(parts, ", ") + `]}`)
}

// returning is showing for a tool's result.
func (a api) returning(parts ...string) string {
	return a.conversation(`{"role": "user", "content": "Look."}, ` + fmt.Sprintf(map[api]string{
		chats: `{"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
			{"role": "tool", "tool_call_id": "a", "content": [%s]}`,
		responses: `{"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}, {"type": "function_call_output", "call_id": "a", "output": [%s]}`,
		messages: `{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [%s]}]}`,
	}[a], strings.Join(parts, ", ")))
}

func (a api) conversation(list string) string {
	if a == responses {
		return `"input": [` + list + `], "max_output_tokens": 4`
	}
	return `"messages": [` + list + `], "max_tokens": 4`
}

// answer returns a response's text, and the tokens of its prompt with those that were reused.
func (a api) answer(r wiretest.Object) (text string, prompt, reused int) {
	switch usage := r.Child("usage"); a {
	case chats:
		return r.List("choices")[0].Child("message").Text("content"), usage.Int("prompt_tokens"), usage.Child("prompt_tokens_details").Int("cached_tokens")
	case responses:
		return r.List("output")[0].List("content")[0].Text("text"), usage.Int("input_tokens"), usage.Child("input_tokens_details").Int("cached_tokens")
	default:
		reused = usage.Int("cache_read_input_tokens")
		return r.List("content")[0].Text("text"), usage.Int("input_tokens") + reused, reused
	}
}

// blank returns a PNG file of the scripted model's so many tokens, followed by padding that decoders skip.
func blank(t testing.TB, tokens, padding int) []byte {
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 16, tokens))))
	return append(file.Bytes(), bytes.Repeat([]byte{0xfb, 0xff}, padding/2)...)
}

func seeingSite(t testing.TB, limits engine.Limits, opts openai.Options) *site {
	m := scripted.New(t)
	m.Vision = true
	return newSite(t, m, limits, opts)
}

// towerSite serves a tiny Kimi, and returns a way to read its images.
func towerSite(t *testing.T, opts engine.Options) (*site, func(name string) []byte) {
	dir := fixture.Vision(t)
	opts.CacheType = "f32"
	e, err := engine.Open(t.Context(), dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return siteOf(e, openai.Options{}), func(name string) []byte {
		file, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return file
	}
}

const greedy = `"temperature": 0, "ignore_eos": true`

func TestEveryAPIAnswersImagesAsTransformersDoes(t *testing.T) {
	s, read := towerSite(t, engine.Options{})
	tokenizer, err := s.engine.Tokenizer()
	require.NoError(t, err)
	for _, want := range fixture.ExpectedVision(t).Cases {
		fields := func(a api) string {
			var parts []string
			for _, name := range want.Images {
				parts = append(parts, a.image(read(name)))
			}
			return a.showing(append(parts, a.text(want.Text))...)
		}
		for _, a := range apis {
			text, prompt, _ := a.answer(wiretest.Post(t, s, a.path, fields(a), greedy))
			assert.Equal(t, tokenizer.Decode(want.Tokens[:4]), text, a.path)
			assert.Len(t, want.Prompt, prompt, a.path)
		}
		scored := wiretest.Post(t, s, chats.path, fields(chats), greedy, `"logprobs": true`).List("choices")[0].Child("logprobs").List("content")
		for i, logprob := range want.Logprobs[:4] {
			assert.InDelta(t, logprob, scored[i]["logprob"], 1e-3)
		}
		assert.Equal(t, wiretest.JSON(want.Prompt), wiretest.JSON(wiretest.Post(t, s, "/tokenize", fields(chats))["tokens"]))
		assert.Len(t, want.Prompt, wiretest.Post(t, s, messages.path+"/count_tokens", fields(messages)).Int("input_tokens"))

		streamed := ""
		for _, event := range wiretest.Stream(t, s, responses.path, fields(responses), greedy) {
			if event.Text("type") == "response.output_text.delta" {
				streamed += event.Text("delta")
			}
		}
		assert.Equal(t, tokenizer.Decode(want.Tokens[:4]), streamed)
	}
	for _, line := range s.lines(t) {
		assert.NotContains(t, fmt.Sprint(line["field"]), "content", "it was logged as unknown")
	}
}

func TestAnImageIsReusedOnlyByItsOwnClient(t *testing.T) {
	s, read := towerSite(t, engine.Options{})
	reused := func(a api, name, user string) int {
		file := read(name)
		_, _, reused := a.answer(wiretest.Post(t, s, a.path, a.showing(a.image(file), a.image(file)), greedy, strings.Replace(a.user, "TEXT", user, 1)))
		return reused
	}
	require.Zero(t, reused(chats, "wide.png", "one"))
	whole := reused(responses, "wide.png", "one")
	require.Greater(t, whole, 32)
	require.Equal(t, whole, reused(messages, "wide.png", "one"))
	require.Zero(t, reused(chats, "wide.png", "other"))
	require.Less(t, reused(chats, "twin.png", "one"), 32)
}

func TestABadImageIsA400EvenOnAStream(t *testing.T) {
	s, read := towerSite(t, engine.Options{})
	good := read("wide.png")
	damaged, huge := slices.Clone(good), slices.Clone(good)
	damaged[len(damaged)-30]++
	copy(huge[16:], "\x00\x00\x9c\x40\x00\x00\x61\xa8")
	for want, file := range map[string][]byte{
		"in image 2, the PNG file is damaged": damaged, "in image 2, the PNG file is cut short": good[:len(good)/2],
		"PDF": []byte("%PDF-1.7"), "40000 by 25000": huge,
	} {
		for _, a := range apis {
			for _, stream := range []string{`"stream": true`, `"stream": false`} {
				assert.Contains(t, wiretest.Refusal(t, s, a.path, a.showing(a.image(good), a.image(file)), stream).Text("message"), want)
			}
		}
	}
	require.Equal(t, "invalid_image", wiretest.Refusal(t, s, "/tokenize", chats.showing(chats.image(good[:99])))["code"])
	wiretest.Post(t, s, chats.path, chats.showing(chats.image(good)))

	blind, _ := towerSite(t, engine.Options{LanguageModelOnly: true})
	for _, a := range apis {
		assert.Contains(t, wiretest.Refusal(t, blind, a.path, a.showing(a.image(good))).Text("message"), "the model takes no images")
	}
}

func TestAStreamWithImagesIsKeptAliveToo(t *testing.T) {
	for _, a := range apis {
		synctest.Test(t, func(t *testing.T) {
			m := scripted.New(t)
			m.Vision = true
			time.AfterFunc(35*time.Second, m.Hold())
			l := &listener{ResponseRecorder: httptest.NewRecorder(), last: time.Now()}
			newSite(t, m, engine.Limits{}, openai.Options{}).ServeHTTP(l, wiretest.Request(a.path, a.showing(a.image(blank(t, 1, 0)), a.text("Hello")), `"stream": true`))
			require.Equal(t, 10*time.Second, l.longest, a.path)
			require.Contains(t, l.Body.String(), a.keepAlive)
		})
	}
}

func TestAToolsResultMayHaveImages(t *testing.T) {
	m := scripted.New(t)
	m.Vision = true
	m.Reply(t, "Here:\n<|media_pad|><|media_pad|><|media_pad|>\n<|media_pad|>", "</think>Two")
	m.Reply(t, "Error: \n<|media_pad|>", "</think>Bad")
	s := newSite(t, m, engine.Limits{}, openai.Options{})
	for _, a := range apis {
		text, _, _ := a.answer(wiretest.Post(t, s, a.path, a.returning(a.text("Here:"), a.image(blank(t, 3, 0)), a.image(blank(t, 1, 0)))))
		assert.Equal(t, "Two", text, a.path)
	}
	failed := strings.Replace(messages.returning(messages.image(blank(t, 1, 0))), `"tool_use_id"`, `"is_error": true, "tool_use_id"`, 1)
	text, _, _ := messages.answer(wiretest.Post(t, s, messages.path, failed))
	assert.Equal(t, "Bad", text)
}

func TestImagesAreCountedBeyondTheContext(t *testing.T) {
	s := seeingSite(t, engine.Limits{}, openai.Options{})
	count := func(tokens int) int {
		return wiretest.Post(t, s, messages.path+"/count_tokens", messages.showing(messages.image(blank(t, tokens, 0)))).Int("input_tokens")
	}
	require.Equal(t, count(1)+1499, count(1500))
	refusal := wiretest.Refusal(t, s, messages.path, messages.showing(messages.image(blank(t, 1500, 0))))
	require.Equal(t, fmt.Sprintf("prompt is too long: %d tokens > 1023 maximum", count(1500)), refusal["message"])
}

func TestAnImageMayBeSpelledAsClientsSpellIt(t *testing.T) {
	s, file := seeingSite(t, engine.Limits{}, openai.Options{}), blank(t, 5, 2000)
	file = file[:len(file)-(len(file)+2)%3] // so that it is padded
	plain := base64Of(file)
	count := func(part string) int { return wiretest.Post(t, s, "/tokenize", chats.showing(part)).Int("count") }
	want := count(chats.image(file))
	for _, url := range []string{
		"data:image/*;base64," + base64.RawURLEncoding.EncodeToString(file), "DATA:;BASE64," + strings.ReplaceAll(plain, "/", `\/`),
		"data:image/jpeg;charset=utf-8;base64, " + plain[:76] + `\r\n` + plain[76:152] + " " + plain[152:] + `\n`,
	} {
		assert.Equal(t, want, count(chats.linked(url)))
		assert.Equal(t, want, count(`{"type": "image_url", "image_url": "`+url+`"}`))
	}
	for part, want := range map[string]string{
		chats.linked("data:image/png;base64,a!b"):   "image_url.url is not valid base64",
		chats.linked("data:image/png;base64,"):      "image_url.url has an empty image",
		chats.linked("data:image/svg+xml,<svg/>"):   "image_url.url must be in base64",
		`{"type": "image_url", "image_url": {}}`:    "image_url.url is required",
		`{"type": "image_url", "image_url": 1}`:     "image_url must be a string",
		`{"type": "input_image", "file_id": "one"}`: "file_id needs storage",
	} {
		assert.Contains(t, wiretest.Refusal(t, s, chats.path, chats.showing(part))["message"], "messages[0].content[0]."+want)
	}
	assert.Contains(t, wiretest.Refusal(t, s, messages.path, messages.showing(`{"type": "image", "source": {"type": "file", "file_id": "a"}}`))["message"], "stores no files")
}

func TestNoURLIsFetchedAndNoPathIsRead(t *testing.T) {
	s, file, path := seeingSite(t, engine.Limits{}, openai.Options{}), blank(t, 1, 0), filepath.Join(t.TempDir(), "a.png")
	require.NoError(t, os.WriteFile(path, file, 0o644))
	var visits atomic.Int64
	host := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { visits.Add(1) }))
	defer host.Close()
	for _, a := range apis {
		for _, url := range []string{host.URL, "file://" + filepath.ToSlash(path), filepath.ToSlash(path), base64Of(file), ""} {
			assert.Contains(t, wiretest.Refusal(t, s, a.path, a.showing(a.linked(url)))["message"], "fetches no URL")
		}
	}
	require.Zero(t, visits.Load())
}

// A fetcher serves files by name, and counts those that it has opened and that are still open.
type fetcher struct {
	files        map[string]func() io.Reader
	opened, open atomic.Int64
}

type fetchedFile struct {
	io.Reader
	from *fetcher
}

func (f *fetcher) fetch(_ context.Context, url string) (io.ReadCloser, error) {
	if f.files[url] == nil {
		return nil, errors.New("no such picture")
	}
	f.opened.Add(1)
	f.open.Add(1)
	return fetchedFile{f.files[url](), f}, nil
}

func (f fetchedFile) Close() error {
	f.from.open.Add(-1)
	return nil
}

func bytesOf(file []byte) func() io.Reader { return func() io.Reader { return bytes.NewReader(file) } }

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestFetchedImagesCountAgainstTheSameLimits(t *testing.T) {
	file := blank(t, 7, 300_000)
	f := &fetcher{files: map[string]func() io.Reader{"a": bytesOf(file), "empty": bytesOf(nil), "endless": func() io.Reader { return endless{} }}}
	s := seeingSite(t, engine.Limits{MaxImages: 4}, openai.Options{MaxBodyBytes: 1 << 20, FetchImage: f.fetch})
	for _, a := range apis {
		times := func(n int) string { return a.showing(slices.Repeat([]string{a.linked("a")}, n)...) }
		inline := wiretest.Post(t, s, a.path, a.showing(a.image(file), a.image(file)))
		wiretest.Refusal(t, s, a.path, times(5))
		wiretest.Refusal(t, s, a.path, times(1), `"temperature": -1`)
		require.Zero(t, f.opened.Load(), "nothing is fetched for a request that is refused anyway")
		require.Equal(t, inline["usage"], wiretest.Post(t, s, a.path, times(2))["usage"])
		require.EqualValues(t, 1, f.opened.Load())

		wiretest.Send(t, s, wiretest.Request(a.path, times(4)), http.StatusRequestEntityTooLarge)
		wiretest.Send(t, s, wiretest.Request(a.path, a.showing(a.linked("endless"))), http.StatusRequestEntityTooLarge)
		require.Contains(t, wiretest.Refusal(t, s, a.path, a.showing(a.linked("b")))["message"], "could not be fetched: no such picture")
		require.Contains(t, wiretest.Refusal(t, s, a.path, a.showing(a.linked("empty")))["message"], "is empty")
		f.opened.Store(0)
	}
	require.Zero(t, f.open.Load())
	require.NotContains(t, fmt.Sprint(s.lines(t)), "no such picture")
	small := seeingSite(t, engine.Limits{}, openai.Options{MaxBufferBytes: 1 << 20, FetchImage: f.fetch})
	wiretest.Post(t, small, chats.path, chats.showing(chats.linked("a")))
	require.Equal(t, "response_too_large", wiretest.Refusal(t, small, chats.path, chats.showing(chats.linked("a"), chats.linked("a")))["code"])
}

func TestASlowFetchHoldsUpNoOtherRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, start := blank(t, 1, 0), time.Now()
		s := seeingSite(t, engine.Limits{}, openai.Options{FetchImage: func(context.Context, string) (io.ReadCloser, error) {
			time.Sleep(time.Minute)
			return io.NopCloser(bytes.NewReader(file)), nil
		}})
		var all sync.WaitGroup
		for range 3 { // Bodies of this size are prepared one at a time.
			all.Go(func() {
				assert.Equal(t, http.StatusOK, s.send(wiretest.Request(chats.path, chats.showing(chats.linked("a")), padding(1<<20))).Code)
			})
		}
		all.Wait()
		require.Equal(t, time.Minute, time.Since(start))
	})
}

func TestOnlyImagesMayMakeABodyLarge(t *testing.T) {
	const size = 9 << 20
	s, photo, text := seeingSite(t, engine.Limits{}, openai.Options{}), blank(t, 1, size), strings.Repeat("a", size)
	for _, a := range apis {
		r := wiretest.Request(a.path, a.showing(a.image(photo)))
		allocated := chattest.Allocated(func() { wiretest.Send(t, s, r, http.StatusOK) })
		require.Less(t, allocated, 4*int(r.ContentLength), "the body in pieces and whole, and the file as it is decoded and as the engine keeps it")
	}
	for _, r := range []*http.Request{
		wiretest.Request(chats.path, chats.showing(chats.text(text))),
		wiretest.Request(chats.path, chats.prompt, `"metadata": {"data": "`+text+`"}`),
		wiretest.Request("/v1/completions", `"prompt": "a", "url": "`+text+`"`),
	} {
		require.Contains(t, wiretest.Send(t, s, r, http.StatusRequestEntityTooLarge).Child("error")["message"], "8388608")
	}
	endless := httptest.NewRequest(http.MethodPost, chats.path, endless{})
	require.Contains(t, wiretest.Send(t, s, endless, http.StatusRequestEntityTooLarge).Child("error")["message"], "67108864")
}

// BenchmarkScreenshots sends an agent's history of 40 images, of 750 KB each.
func BenchmarkScreenshots(b *testing.B) {
	s := seeingSite(b, engine.Limits{}, openai.Options{})
	body := "{" + messages.returning(slices.Repeat([]string{messages.image(blank(b, 1, 750_000))}, 40)...) + "}"
	b.SetBytes(int64(len(body)))
	for b.ReportAllocs(); b.Loop(); {
		wiretest.Send(b, s, httptest.NewRequest(http.MethodPost, messages.path, strings.NewReader(body)), http.StatusOK)
	}
}
