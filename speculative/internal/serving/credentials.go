package serving

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"strings"
)

// authorization returns the header's scheme, in lower case, and its key.
func (r *Request) authorization() (scheme, key string) {
	scheme, key, _ = strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.ToLower(scheme), strings.TrimSpace(key)
}

// headerKey returns the key in the API's own header, if it has one.
func (r *Request) headerKey() string {
	if r.server.api.KeyHeader == "" {
		return ""
	}
	return strings.TrimSpace(r.Header.Get(r.server.api.KeyHeader))
}

func (r *Request) authorized() bool {
	scheme, key := r.authorization()
	return r.server.APIKey == "" || scheme == "bearer" && r.server.isKey(key) || r.server.isKey(r.headerKey())
}

// isKey compares hashes, so that its time does not depend on the key's length either.
// A key of nothing but white space admits no one.
func (s *Server) isKey(key string) bool {
	got, want := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(strings.TrimSpace(s.APIKey)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && key != ""
}

// cacheKey joins all that tells one client from another, so that neither the count of reused tokens
// nor timing shows what someone else has asked. Credentials count even where we do not check them,
// since a proxy may have. A key in the API's own header is the same client as that bearer token.
func (r *Request) cacheKey(user string) string {
	scheme, key := r.authorization()
	header := r.Header
	if other := r.headerKey(); other != "" && (scheme+key == "" || scheme == "bearer" && key == other) {
		scheme, key, header = "bearer", other, header.Clone()
		header.Del(r.server.api.KeyHeader)
	}
	hash := sha256.New()
	for _, part := range []string{
		scheme, key, header.Get("X-Api-Key"), header.Get("Api-Key"),
		user, r.Body.AnyText("safety_identifier"), r.Body.Text("cache_salt"), r.Body.AnyText("extra_key"),
	} {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part) // a hash cannot fail
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
