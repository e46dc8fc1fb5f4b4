package openai_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/stretchr/testify/require"
)

func TestAHandlerWithoutAnEngineSaysSo(t *testing.T) {
	response := httptest.NewRecorder()
	openai.NewHandler(nil, openai.Options{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/health", nil))
	require.Equal(t, http.StatusServiceUnavailable, response.Code)
	require.Contains(t, response.Body.String(), "no engine")
}
