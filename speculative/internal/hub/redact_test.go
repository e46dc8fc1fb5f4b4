package hub

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoErrorOrWarningShowsAPassword(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.serveInMemory()
	requireHidden := func(model, want string) {
		t.Helper()
		_, err := h.resolve(t.Context(), model)
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "31337|secret", err.Error())
	}
	requireHidden("https://me:secret@hub.invalid/acme/tiny", "https://me:xxxxx@hub.invalid/acme/tiny is not")

	for _, start := range []string{
		"ftp://me:secret", "me:secret", "https:/me:secret", "https://me:secret%zz", "https://me:secret secret", "https://me:secret/secret",
		"https://me:31337/secret", "https://me:31337?secret", "https://me:31337#secret", "https://me:secret@secret/secret",
	} {
		h.opts.Endpoint = start + "@hub.invalid"
		requireHidden(testModel, `ends in "@hub.invalid" is not an http or https URL`)
	}

	h.opts.Endpoint = "https://me:secret@hub.invalid"
	h.answerEverything(answer(http.StatusFound, "Location", "https://me:secret@hub.invalid/%zz"))
	requireHidden(testModel, "Location")
	echo := answer(http.StatusForbidden, "X-Error-Message", "no access to "+h.opts.Endpoint)
	h.answerEverything(echo)
	requireHidden(testModel, "access denied")

	h.intercept, h.listing = nil, echo
	h.requireResolves(testModel, singleModel())
	log := h.takeLog()
	assert.Contains(t, log, "no access to https://me:xxxxx@hub.invalid")
	assert.NotContains(t, log, "secret")

	h.opts.CacheDir = t.TempDir()
	h.opts.Client.Transport = transportFunc(func(r *http.Request) (*http.Response, error) {
		_, password, _ := r.BasicAuth()
		assert.Equal(t, "secret", password)
		return nil, fmt.Errorf("%s is blocked", strings.TrimSuffix(r.URL.String(), r.URL.Path))
	})
	requireHidden(testModel, "https://me:xxxxx@hub.invalid is blocked")
}
