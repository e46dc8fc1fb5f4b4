package main

import (
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// bothAPIs sends each request to OpenAI's handler or to Anthropic's. It uses no ServeMux, because that
// would redirect /v1/models/NAME when the name is an absolute path.
func bothAPIs(e *engine.Engine, opts openai.Options) http.Handler {
	messages, others := anthropic.NewHandler(e, opts), openai.NewHandler(e, opts)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isAnthropics(r) {
			messages.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}

// isAnthropics reports whether a request is for Anthropic's API. Both APIs have /v1/models, so there it
// looks for a header that Anthropic's clients always send.
func isAnthropics(r *http.Request) bool {
	path := r.URL.Path
	return strings.HasPrefix(path, "/v1/messages") || strings.HasPrefix(path, "/v1/models") && r.Header.Get("Anthropic-Version") != ""
}
