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
// If the server's key is only white space, no key matches it.
func (s *Server) isKey(key string) bool {
	got, want := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(strings.TrimSpace(s.APIKey)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && key != ""
}

// cacheKey hashes everything that identifies a client, so that neither the count of reused tokens
// nor timing shows what another client has asked. Credentials count even if we do not check them,
// since a proxy may have. A key counts the same in the API's own header as in a bearer token, so a
// client can reuse its prefix from one API to another.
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
