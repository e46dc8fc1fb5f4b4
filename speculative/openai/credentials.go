package openai

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
)

// authorization returns the header's scheme, in lower case, and its key.
func authorization(r *http.Request) (scheme, key string) {
	scheme, key, _ = strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.ToLower(scheme), strings.TrimSpace(key)
}

// authorized compares hashes, so that its time does not depend on the key's length either.
// A key of nothing but white space admits no one.
func (h *handler) authorized(r *http.Request) bool {
	if h.opts.APIKey == "" {
		return true
	}
	scheme, key := authorization(r)
	got, want := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(strings.TrimSpace(h.opts.APIKey)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && scheme == "bearer" && key != ""
}

// readCacheKey joins all that tells one client from another, so that neither cached_tokens nor
// timing shows what someone else has asked. Credentials count even where we do not check them,
// since a proxy may have.
func readCacheKey(r incoming) string {
	scheme, key := authorization(r.Request)
	hash := sha256.New()
	for _, part := range []string{
		scheme, key, r.Header.Get("X-Api-Key"), r.Header.Get("Api-Key"),
		r.body.anyText("user"), r.body.anyText("safety_identifier"), r.body.text("cache_salt"),
	} {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part) // a hash cannot fail
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
