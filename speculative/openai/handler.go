package openai

import (
	"net/http"
	"time"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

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

// health does not say why the engine failed, because it answers without a key.
func (h *handler) health(*serving.Request) (serving.Reply, error) {
	if h.Engine.Err() != nil {
		return nil, serving.Unavailable("the engine has failed or is closing")
	}
	return serving.JSON(members{{"status", "ok"}}), nil
}
