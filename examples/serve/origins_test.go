package main

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ask sends a request with pairs of header names and values, to a guarded server that answers 200.
func ask(t *testing.T, listening, origins, hosts, method, host string, headers ...string) *httptest.ResponseRecorder {
	var g browserGuard
	require.NoError(t, g.allowOrigins(origins))
	require.NoError(t, g.allowHosts(hosts))
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/v1/completions", strings.NewReader("{}"))
	r.Host = host
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	g.wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "named:8000", &net.TCPAddr{IP: net.ParseIP(listening)}, slog.New(slog.DiscardHandler)).ServeHTTP(w, r)
	return w
}

func TestHosts(t *testing.T) {
	for _, c := range []struct {
		listening, hosts, host string
		want                   int
	}{
		{"127.0.0.1", "", "127.0.0.1:8000", 200}, {"127.0.0.1", "", "LocalHost:9", 200}, {"::1", "", "[::1]:8000", 200},
		{"127.0.0.1", "", "app.localhost.", 200}, {"127.0.0.1", "", "named:8000", 200},
		{"127.0.0.1", "", "page.example:8000", 403}, {"::1", "", "localhost.page.example", 403}, {"127.0.0.1", "", "127.0.0.1.page.example", 403},
		{"127.0.0.1", "a.example, B.example:443", "b.example", 200}, {"127.0.0.1", "a.example", "b.example", 403}, {"127.0.0.1", "*", "b.example", 200},
		{"0.0.0.0", "", "b.example", 200}, {"0.0.0.0", "a.example", "b.example", 403},
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			assert.Equal(t, c.want, ask(t, c.listening, "", c.hosts, method, c.host).Code, "%+v", c)
		}
	}
}

func TestOrigins(t *testing.T) {
	for _, c := range []struct {
		origins, origin string
		allowed         bool
	}{
		{"", "https://page.example", false}, {"", "http://localhost:3000", false}, {"", "null", false},
		{"https://a.example", "https://a.example.page.example", false}, {"https://a.example", "http://a.example", false},
		{"http://localhost:3000,https://A.example:443/", "https://a.example", true}, {"*", "https://page.example", true},
	} {
		request := func(method string, headers ...string) *httptest.ResponseRecorder {
			return ask(t, "127.0.0.1", c.origins, "", method, "localhost:8000", append(headers, "Origin", c.origin)...)
		}
		old, recent := request(http.MethodPost), request(http.MethodPost, "Sec-Fetch-Site", "cross-site")
		preflight := request(http.MethodOptions, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization")
		want, shown := []int{403, 403, 403}, ""
		if c.allowed {
			want, shown = []int{200, 200, 204}, c.origin
			assert.Equal(t, "authorization", preflight.Header().Get("Access-Control-Allow-Headers"))
		} else {
			assert.Contains(t, recent.Body.String(), "-allowed-origins")
		}
		assert.Equal(t, want, []int{old.Code, recent.Code, preflight.Code}, "%+v", c)
		for _, w := range []*httptest.ResponseRecorder{recent, preflight, request(http.MethodGet)} {
			assert.Equal(t, shown, w.Header().Get("Access-Control-Allow-Origin"), "%+v", c)
		}
	}
	assert.Equal(t, 200, ask(t, "127.0.0.1", "", "", http.MethodPost, "localhost:8000", "Origin", "http://localhost:8000").Code)
}

func TestBadListsAreRefused(t *testing.T) {
	for _, origin := range []string{"a.example", "https://a.example/page", "https://*.example"} {
		assert.ErrorContains(t, new(browserGuard).allowOrigins(origin), origin)
	}
	assert.ErrorContains(t, new(browserGuard).allowHosts("https://a.example"), "https://a.example")
}
