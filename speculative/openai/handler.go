// Package openai serves an engine over HTTP, in the form of OpenAI's API.
//
// A field that would change the output and is not supported is refused by name,
// never ignored. docs/serving.md lists the endpoints, fields and statuses.
package openai

import (
	"cmp"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
)

// Options configures [NewHandler]. A limit that is not positive takes its default.
type Options struct {
	// Model is the name that clients ask for. The default is "eaglet".
	Model string
	// APIKey, if set, is the bearer token of every request but those for /health. White space
	// around it does not count, since no header could carry that.
	APIKey string
	// MaxBodyBytes limits a request's body. The default is 8 MiB.
	MaxBodyBytes int64
	// MaxBufferBytes limits what requests hold, all together, while they wait: bodies, prompts, and
	// output that is not streamed. One request may hold half. The default is 256 MiB, or 32 times
	// MaxBodyBytes if that is more.
	MaxBufferBytes int64
	// MaxChoices limits n times the number of prompts. The default is 128. It is lowered
	// to what the engine can run and queue, since more could never be accepted.
	MaxChoices int
	// WriteTimeout is how long a client may take to read a response, or one event
	// of a stream. The default is a minute.
	WriteTimeout time.Duration

	_ [0]func() // no ==, so that fields of any type can be added
}

type handler struct {
	engine  *engine.Engine
	info    engine.Info
	opts    Options
	speller speller
	created int64
	memory  memoryBudget
	lanes   []lane
}

// NewHandler returns a handler for /v1/chat/completions, /v1/completions, /v1/models,
// /tokenize, /detokenize, /health and /metrics. To mount it elsewhere, use [http.StripPrefix] with
// a prefix that does not end in a slash. It does not close the engine, and starts nothing
// that outlives a request.
func NewHandler(e *engine.Engine, opts Options) http.Handler {
	if e == nil {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			responder{w, time.Minute}.fail(unavailable("the handler has no engine"))
		})
	}
	info := e.Info()
	opts.Model = cmp.Or(opts.Model, "eaglet")
	opts.MaxBodyBytes = positiveOr(opts.MaxBodyBytes, 8<<20)
	opts.MaxBufferBytes = positiveOr(opts.MaxBufferBytes, 32*min(max(opts.MaxBodyBytes, 8<<20), math.MaxInt64/32))
	opts.MaxChoices = min(positiveOr(opts.MaxChoices, 128), info.Limits.MaxRunning+info.Limits.MaxQueued)
	opts.WriteTimeout = positiveOr(opts.WriteTimeout, time.Minute)
	tokenizer, _ := e.Tokenizer() // without one, prompts of ids still work
	return &handler{
		engine: e, info: info, opts: opts, speller: speller{tokenizer}, created: time.Now().Unix(),
		memory: memoryBudget{limit: opts.MaxBufferBytes}, lanes: newLanes(),
	}
}

func positiveOr[T ~int | ~int64](value, fallback T) T {
	if value > 0 {
		return value
	}
	return fallback
}

// An endpoint returns an error only if it has written nothing.
type endpoint func(responder, *http.Request) error

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := responder{w, h.opts.WriteTimeout}
	if err := h.dispatch(out, r); err != nil {
		out.fail(err)
	}
}

func (h *handler) dispatch(out responder, r *http.Request) error {
	if r.URL.Path != "/health" && !h.authorized(r) {
		out.Header().Set("WWW-Authenticate", "Bearer")
		return errorf(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong; send it as a bearer token")
	}
	method, serve := h.route(r.URL.Path)
	if serve == nil {
		return errorf(http.StatusNotFound, "unknown_url", "there is no endpoint %q", r.URL.Path)
	}
	if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
		out.Header().Set("Allow", method)
		return errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, not %s", r.URL.Path, method, r.Method)
	}
	return serve(out, r)
}

// route stands in for a ServeMux, which would redirect a model named by an absolute path.
func (h *handler) route(path string) (method string, serve endpoint) {
	switch path {
	case "/v1/chat/completions":
		return http.MethodPost, h.post(h.chat)
	case "/v1/completions":
		return http.MethodPost, h.post(h.completions)
	case "/tokenize":
		return http.MethodPost, h.post(h.tokenize)
	case "/detokenize":
		return http.MethodPost, h.post(h.detokenize)
	case "/v1/models":
		return http.MethodGet, h.listModels
	case "/health":
		return http.MethodGet, h.health
	case "/metrics":
		return http.MethodGet, h.metrics
	}
	if strings.HasPrefix(path, modelPrefix) {
		return http.MethodGet, h.showModel
	}
	return "", nil
}

// health keeps the cause of a failure to itself, since it answers without a key.
func (h *handler) health(out responder, _ *http.Request) error {
	if h.engine.Err() != nil {
		return unavailable("the engine has failed or is closing")
	}
	out.json(http.StatusOK, map[string]string{"status": "ok"})
	return nil
}
