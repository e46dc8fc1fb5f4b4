package anthropic

import (
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
	"github.com/eaglet/eaglet/speculative/openai"
)

// Options configures [NewHandler]. It is the same type as [openai.Options], which describes the fields,
// so that one value can configure both handlers.
type Options = openai.Options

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

// card describes the model. The specification allows the epoch as the date when it is unknown.
func (h *handler) card() members {
	return members{
		{"type", "model"}, {"id", h.Model}, {"display_name", h.Model}, {"created_at", "1970-01-01T00:00:00Z"},
		{"max_input_tokens", h.Info.MaxContext - 1}, {"max_tokens", h.Info.MaxContext - 1},
		{"lifecycle", "active"}, {"deprecated_at", nil}, {"retires_at", nil}, {"line", nil}, {"capabilities", nil},
	}
}

func errorBody(e *serving.Error) any {
	message := e.Message
	if e.Code == serving.TooLong { // Agents look for these words to know when to shorten their history.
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
