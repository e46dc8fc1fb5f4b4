// Package anthropic serves an engine over HTTP, in the form of Anthropic's Messages API.
//
// A field that would change the output and is not supported is refused by name. One that is
// unknown is ignored, and logged once. docs/apis.md lists the fields.
package anthropic

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// Options configures [NewHandler]. A limit that is not positive takes its default.
type Options struct {
	// Model is the name that clients ask for. The default is "eaglet".
	Model string
	// APIKey, if set, must come with every request, as x-api-key or as a bearer token. White space
	// around it does not count, since no header could carry that.
	APIKey string
	// MaxBodyBytes limits a request's body. The default is 64 MiB, of which all but 8 MiB must be images.
	MaxBodyBytes int64
	// MaxBufferBytes limits what requests hold, all together, while they wait: bodies, prompts, and
	// output that has not been sent. Requests to the engine's other handlers count too. One request
	// may hold half. The default is 256 MiB, or 1 GiB for a model that takes images. If MaxBodyBytes
	// is set, the default is at least 32 times that.
	MaxBufferBytes int64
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

type handler struct{ *serving.Server }

// NewHandler returns a handler for /v1/messages, /v1/messages/count_tokens and /v1/models. To mount it
// elsewhere, use [http.StripPrefix] with a prefix that does not end in a slash. It does not close the
// engine, and starts nothing that outlives a request.
func NewHandler(e *engine.Engine, opts Options) http.Handler {
	h := new(handler)
	h.Server = serving.New(e, serving.Options{
		Model: opts.Model, APIKey: opts.APIKey, MaxBodyBytes: opts.MaxBodyBytes, MaxBufferBytes: opts.MaxBufferBytes,
		WriteTimeout: opts.WriteTimeout, Logger: opts.Logger, FetchImage: opts.FetchImage,
	}, serving.API{Route: h.route, ErrorBody: errorBody, KeyHeader: "X-Api-Key"})
	return h.Server
}

func (h *handler) route(path string) serving.Route {
	switch path {
	case "/v1/messages":
		return serving.Route{Method: http.MethodPost, Endpoint: h.messages, Images: true}
	case "/v1/messages/count_tokens":
		return serving.Route{Method: http.MethodPost, Endpoint: countTokens, Images: true}
	}
	return h.ModelsRoute(path, h.card, members{{"first_id", h.Model}, {"last_id", h.Model}, {"has_more", false}})
}

// card gives the epoch for a date of release that is unknown, as the specification allows.
func (h *handler) card() members {
	return members{
		{"type", "model"}, {"id", h.Model}, {"display_name", h.Model}, {"created_at", "1970-01-01T00:00:00Z"},
		{"max_input_tokens", h.Info.MaxContext - 1}, {"max_tokens", h.Info.MaxContext - 1},
		{"lifecycle", "active"}, {"deprecated_at", nil}, {"retires_at", nil}, {"line", nil}, {"capabilities", nil},
	}
}

func errorBody(e *serving.Error) any {
	message := e.Message
	if e.Code == serving.TooLong { // By these words, agents know to compact their history.
		message = "prompt is too long: " + strings.TrimPrefix(message, chat.ErrTooLong.Error()+", since ")
	}
	fault := members{{"type", errorType(e.Status)}, {"message", message}}
	if e.Param == "thread" { // On this code, the SDKs' tool runners send the whole conversation instead.
		fault = append(fault, member{"details", members{{"error_code", "thread_unsupported_request"}}})
	}
	return members{{"type", "error"}, {"error", fault}, {"request_id", nil}}
}

func errorType(status int) string {
	switch status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusNotFound:
		return "not_found_error"
	case http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case http.StatusTooManyRequests:
		return "rate_limit_error"
	case http.StatusServiceUnavailable:
		return "overloaded_error"
	case http.StatusInternalServerError:
		return "api_error"
	}
	return "invalid_request_error"
}
