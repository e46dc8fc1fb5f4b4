package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestEachMakersClientsGetTheirOwnListOfModels(t *testing.T) {
	h := bothAPIs(scripted.New(t).Engine(t, engine.Limits{}), openai.Options{Model: "a/b", APIKey: "secret"})
	get := func(path string, header http.Header, status int) wiretest.Object {
		r := httptest.NewRequest(http.MethodGet, path, nil)
		r.Header = header
		return wiretest.Send(t, h, r, status)
	}
	require.Equal(t, "list", get("/v1/models", http.Header{"Authorization": {"Bearer secret"}}, http.StatusOK)["object"])

	header := http.Header{"X-Api-Key": {"secret"}, "Anthropic-Version": {"2023-06-01"}}
	list, card := get("/v1/models", header, http.StatusOK), get("/v1/models/a%2Fb", header, http.StatusOK)
	require.Equal(t, []any{"a/b", false, []wiretest.Object{card}}, []any{list["last_id"], list["has_more"], list.List("data")})
	require.Equal(t, []any{"model", "a/b", scripted.MaxContext - 1}, []any{card["type"], card["display_name"], card.Int("max_input_tokens")})
	require.Equal(t, "not_found_error", get("/v1/models/c", header, http.StatusNotFound).Child("error")["type"])
}
