package main

import (
	"net/http"
	"strings"

	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// bothAPIs stands in for a ServeMux, which would redirect a model that is named by an absolute path.
// The two handlers share their limits on memory and work, since they have one engine.
func bothAPIs(e *engine.Engine, opts openai.Options) http.Handler {
	messages := anthropic.NewHandler(e, anthropic.Options{
		Model: opts.Model, APIKey: opts.APIKey, MaxBodyBytes: opts.MaxBodyBytes, MaxBufferBytes: opts.MaxBufferBytes,
		WriteTimeout: opts.WriteTimeout, Logger: opts.Logger,
	})
	others := openai.NewHandler(e, opts)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isAnthropics(r) {
			messages.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}

// isAnthropics tells the two APIs' /v1/models apart by a header that Anthropic's clients always send.
func isAnthropics(r *http.Request) bool {
	path := r.URL.Path
	return strings.HasPrefix(path, "/v1/messages") || strings.HasPrefix(path, "/v1/models") && r.Header.Get("Anthropic-Version") != ""
}
