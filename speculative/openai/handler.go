// Package openai serves an engine over HTTP, in the form of OpenAI's API.
//
// A field that would change the output and is not supported is refused by name. One that is
// unknown is ignored, and logged once. docs/serving.md lists the endpoints, fields and statuses.
package openai

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// Options configures [NewHandler]. A limit that is not positive takes its default.
type Options struct {
	// Model is the name that clients ask for. The default is "eaglet".
	Model string
	// APIKey, if set, is the bearer token of every request but those for /health. White space
	// around it does not count, since no header could carry that.
	APIKey string
	// MaxBodyBytes limits a request's body. The default is 64 MiB, of which all but 8 MiB must be images.
	MaxBodyBytes int64
	// MaxBufferBytes limits what requests hold, all together, while they wait: bodies, prompts, and
	// output that is not streamed. Requests to the engine's other handlers count too. One request may
	// hold half, and recent answers from /v1/responses a quarter. The default is 256 MiB, or 1 GiB for a
	// model that takes images. If MaxBodyBytes is set, the default is at least 32 times that.
	MaxBufferBytes int64
	// MaxChoices limits n times the number of prompts. The default is 128. It is lowered
	// to what the engine can run and queue, since more could never be accepted.
	MaxChoices int
	// WriteTimeout is how long a client may take to read a response, or one event
	// of a stream. The default is a minute.
	WriteTimeout time.Duration
	// Logger, if set, gets a line for each request, and for each unknown field the first time that it
	// comes. No line has text from a prompt or an answer.
	Logger *slog.Logger
	// FetchImage, if set, opens an image that a request names by any URL but a data URL. Without it, such
	// a request is refused. The URL is the client's text, unchecked, and the client is shown the error.
	// The handler reads and closes the file, which counts as a part of the body. It is called concurrently.
	FetchImage func(ctx context.Context, url string) (io.ReadCloser, error)

	_ [0]func() // no ==, so that fields of any type can be added
}

type (
	members = serving.Members
	member  = serving.Member
)

type handler struct {
	*serving.Server
	speller speller
	created int64
}

// NewHandler returns a handler for /v1/chat/completions, /v1/completions, /v1/responses, /v1/models,
// /tokenize, /detokenize, /health and /metrics. To mount it elsewhere, use [http.StripPrefix] with
// a prefix that does not end in a slash. It does not close the engine, and starts nothing
// that outlives a request.
func NewHandler(e *engine.Engine, opts Options) http.Handler {
	h := &handler{created: time.Now().Unix()}
	h.Server = serving.New(e, serving.Options{
		Model: opts.Model, APIKey: opts.APIKey, MaxBodyBytes: opts.MaxBodyBytes, MaxBufferBytes: opts.MaxBufferBytes,
		MaxChoices: opts.MaxChoices, WriteTimeout: opts.WriteTimeout, Logger: opts.Logger, FetchImage: opts.FetchImage,
	}, serving.API{Route: h.route, ErrorBody: errorBody})
	if e != nil {
		h.speller.tokenizer, _ = e.Tokenizer() // without one, prompts of ids still work
	}
	return h.Server
}

func (h *handler) route(path string) serving.Route {
	switch path {
	case "/v1/chat/completions":
		return serving.Route{Method: http.MethodPost, Endpoint: h.chat, Images: true}
	case "/v1/completions":
		return serving.Route{Method: http.MethodPost, Endpoint: h.completions}
	case "/v1/responses":
		return serving.Route{Method: http.MethodPost, Endpoint: h.responses, Images: true}
	case "/tokenize":
		return serving.Route{Method: http.MethodPost, Endpoint: h.tokenize, Images: true}
	case "/detokenize":
		return serving.Route{Method: http.MethodPost, Endpoint: h.detokenize}
	case "/health":
		return serving.Route{Method: http.MethodGet, Endpoint: h.health, Public: true, Polled: true}
	case "/metrics":
		return serving.Route{Method: http.MethodGet, Endpoint: h.metrics, Polled: true}
	}
	return h.ModelsRoute(path, h.card, members{{"object", "list"}})
}

func (h *handler) card() members {
	return members{{"id", h.Model}, {"object", "model"}, {"created", h.created}, {"owned_by", "eaglet"}, {"max_model_len", h.Info.MaxContext}}
}

func errorBody(e *serving.Error) any {
	kind := "invalid_request_error"
	if e.Status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if e.Status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return members{{"error", members{{"message", e.Message}, {"type", kind}, {"param", serving.OrNull(e.Param)}, {"code", e.Code}}}}
}

// health keeps the cause of a failure to itself, since it answers without a key.
func (h *handler) health(*serving.Request) (serving.Reply, error) {
	if h.Engine.Err() != nil {
		return nil, serving.Unavailable("the engine has failed or is closing")
	}
	return serving.JSON(members{{"status", "ok"}}), nil
}
